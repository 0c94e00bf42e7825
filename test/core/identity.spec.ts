import { describe, expect, it } from '@jest/globals';
import { scopeOf } from '../../lib/identity/credentials.js';
import { canonical, mapKey } from '../../lib/support/values/fingerprint.js';

describe("a request's scope", () => {
  const of = (user: unknown, scope?) => scopeOf({ request: { user } } as never, scope);

  it.each([
    [{ id: 'a', sub: 'b', userId: 'c' }, 'a'],
    [{ sub: 'b', userId: 'c' }, 'b'],
    [{ userId: 'c' }, 'c'],
    [{ id: 0 }, '0'],
    [{ id: '' }, undefined],
    [{ id: { hex: 'ff' } }, { hex: 'ff' }],
    [undefined, undefined],
  ])('for the user %j is %j', (user, scope) => expect(of(user)).toEqual(scope));

  it('is what the option says, if there is one', () => {
    expect([7n, null].map((found) => of({ id: 'a' }, () => found))).toEqual(['7', undefined]);
  });

  it('cannot be a promise', () => {
    expect(() => of({}, async () => 'a')).toThrow('must answer synchronously');
  });
});

describe('the canonical text of a value', () => {
  it('tells apart what JSON would write alike', () => {
    const values = [
      ...[[1], [2]].map((bytes) => new Uint8Array(bytes).buffer),
      ...[/a/, /b/, new URLSearchParams('a=1'), new URLSearchParams('a=2')],
      ...[NaN, Infinity, -Infinity, null, {}],
    ];
    expect(new Set(values.map(canonical)).size).toBe(values.length);
  });

  it('is the same for a set or map in any order', () => {
    const entries: [string, number][] = Object.entries({ a: 1, b: 2 });
    for (const make of [(of) => new Map(of), (of) => new Set(of)]) {
      expect(canonical(make(entries.toReversed()))).toBe(canonical(make(entries)));
    }
  });

  it('is hashed as a key only when longer than 200 characters', () => {
    expect([200, 201].map((length) => mapKey('x'.repeat(length)).length)).toEqual([200, 64]);
  });
});
