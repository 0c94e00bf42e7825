import { createHash } from 'node:crypto';
import { types } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { Idempotent } from 'nestjs-ballast';
import { configure } from 'safe-stable-stringify';
import { DataSource } from 'typeorm';
import { canonical } from '../../lib/support/values/fingerprint.js';
import { failure } from '../support/async.js';

const stringify = configure({ deterministic: true });
const sha256 = (data) => createHash('sha256').update(data).digest('hex');

/** The text that format 1 hashes. */
function format1(root: unknown): string {
  return stringify([root], function (this: any, key, value: any) {
    if (types.isArrayBufferView(this[key])) return { $bytes: sha256(this[key]) };
    if (types.isAnyArrayBuffer(value)) return { $bytes: sha256(new Uint8Array(value)) };
    if (types.isMap(value)) return { $map: [...value].map(format1).sort() };
    if (types.isSet(value)) return { $set: [...value].map(format1).sort() };
    if (types.isRegExp(value)) return { $regexp: String(value) };
    if (value instanceof URLSearchParams) return { $query: String(value) };
    return typeof value === 'number' && !Number.isFinite(value)
      ? { $number: String(value) }
      : value;
  })!;
}

function school(size: number, lastName = 'last') {
  const students = Array.from({ length: size }, (_, id) => ({
    id,
    name: 'x',
    courses: [] as object[],
  }));
  const courses = students.map(({ id }) => ({ id, students }));
  for (const student of students) student.courses = [...courses];
  students[size - 1].name = lastName;
  return students[0];
}

describe('the text of a value is that of format 1', () => {
  it('for any value', () => {
    const anything = fc.anything({
      withBigInt: true,
      withBoxedValues: true,
      withDate: true,
      withMap: true,
      withSet: true,
      withNullPrototype: true,
      withSparseArray: true,
      withTypedArray: true,
      stringUnit: 'binary',
      maxDepth: 3,
    });
    fc.assert(
      fc.property(anything, (value) => canonical([value, value]) === format1([value, value])),
      { seed: 1, numRuns: 1000 },
    );
  });

  it('for cycles, shared objects and odd members', () => {
    const product = { parts: Array.from({ length: 20 }, (_, id) => ({ id })) };
    const odd = [
      () => 1,
      Symbol(),
      { a() {}, b: undefined },
      /a/g,
      new URLSearchParams('a=1'),
      new ArrayBuffer(2),
      { toJSON: (key) => key },
    ];
    for (const value of [
      school(3),
      Array.from({ length: 2000 }, (_, line) => ({ line, product })),
      odd,
    ]) {
      expect(canonical(value)).toBe(format1(value));
    }
  });
});

describe('arguments', () => {
  class Orders {
    runs = 0;

    @Idempotent({ key: () => 'k' })
    async place(..._args: unknown[]) {
      return ++this.runs;
    }
  }
  const cycleThroughSet = (name: string) => {
    const node = { name, peers: new Set() };
    node.peers.add(node);
    return node;
  };
  const nestedSets = (name: string) =>
    Array.from({ length: 60 }).reduce((inner) => new Set([inner]), name);
  const copiedByToJson = (name: string) => {
    const node = { name, toJSON: () => ({ name, node }) };
    return node;
  };

  it.each<[string, (name: string) => unknown]>([
    ['entities that refer to each other', (name) => school(200, name)],
    ['a cycle through a Set', cycleThroughSet],
    ['a cycle through toJSON', copiedByToJson],
    ['sets within sets', nestedSets],
    [
      'JSON 20,000 deep',
      (name) => JSON.parse(`${'['.repeat(20_000)}"${name}"${']'.repeat(20_000)}`),
    ],
  ])('may be %s', async (_title, make) => {
    const orders = new Orders();
    expect([await orders.place(make('a')), await orders.place(make('a'))]).toEqual([1, 1]);
    expect((await failure(orders.place(make('b')))).code).toBe('IDEMPOTENCY_KEY_REUSED');
  });

  it("may have TypeORM's EntityManager among them, or in a field", async () => {
    const manager = (database: string) => new DataSource({ type: 'postgres', database }).manager;
    const orders = new Orders();
    const place = (name: string) => orders.place(manager(name), 5);
    expect([await place('a'), await place('b')]).toEqual([1, 1]);
    const [other, held] = [new Orders(), manager('a')];
    expect([await other.place({ held }), await other.place({ held })]).toEqual([1, 1]);
  });

  it('have their bytes hashed as they are', async () => {
    const file = Buffer.alloc(100);
    const toJSON = jest.spyOn(Buffer.prototype, 'toJSON');
    await new Orders().place(file);
    expect(toJSON).not.toHaveBeenCalled();
  });

  it('that never end get an error which names the fix', async () => {
    const endless = () => ({
      get next() {
        return endless();
      },
    });
    expect((await failure(new Orders().place(endless()))).message).toMatch(
      /200000 deep.*`fingerprint`/,
    );
  });
});
