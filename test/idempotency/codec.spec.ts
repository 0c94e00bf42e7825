import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { canonical } from '../../lib/support/values/fingerprint.js';
import { parseKeyHeader } from '../../lib/support/key-header.js';
import { readRecord, writeRecord } from '../../lib/policies/idempotency/record.js';
import { read, registryOf, write } from './records.js';

class Box {
  constructor(public content: unknown) {}
}
class Page extends Array {
  total = 9;
}
class Vault {
  #secret = 1;
  open() {
    return this.#secret;
  }
}

const registry = () => registryOf(Box, Page, Vault);
const copy = (content: unknown) => read(write(content, registry(), 1e7), registry());
const runs = { seed: 20_251, numRuns: 300 };

const text = fc.oneof(
  fc.string({ unit: 'binary' }),
  fc.constantFrom('\0', '\ud800', 'ref', '__proto__'),
);
const { value: values } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(text, fc.double(), fc.bigInt(), fc.boolean(), fc.constantFrom(null, undefined, -0)),
    fc.date({ noInvalidDate: true }),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    fc.array(tie('value'), { maxLength: 4 }),
    fc.dictionary(text, tie('value'), { maxKeys: 4 }),
    fc.array(tie('value'), { maxLength: 3 }).map((items) => new Set(items)),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 }).map((pairs) => new Map(pairs)),
    tie('value').map((content) => new Box(content)),
  ),
}));

describe('the value codec', () => {
  it('restores any value', () => {
    fc.assert(
      fc.property(values, (value) => void expect(copy(value)).toStrictEqual(value)),
      runs,
    );
  });

  it('writes text that any store can hold', () => {
    const property = fc.property(values, (value) => {
      const record = write(value);
      return !record.includes('\0') && Buffer.from(record).toString() === record;
    });
    fc.assert(property, runs);
  });

  it('keeps shared and circular references, whatever comes before them', () => {
    const property = fc.property(values, (value) => {
      const box = new Box(undefined);
      const [, , first, second] = copy([value, Page.from([value]), (box.content = box), box]);
      return first === second && first.content === first;
    });
    fc.assert(property, runs);
  });

  it('keeps the class of a collection', () => {
    const page = copy(Page.from([1, 2]));
    expect([page instanceof Page, [...page], page.total]).toEqual([true, [1, 2], 9]);
  });

  it('keeps fields named __proto__ and constructor as fields', () => {
    const restored = copy(JSON.parse('{"__proto__":{"admin":true}}'));
    expect([restored.admin, Object.keys(restored)]).toEqual([undefined, ['__proto__']]);
    expect(copy(Object.assign(new Box(1), { constructor: 'text' }))).toBeInstanceOf(Box);
  });

  it('keeps an object that holds its class in a field, as a decimal does', () => {
    function Decimal() {}
    Decimal.prototype = { digits: () => 'restored' };
    const content = Object.assign(Object.create(Decimal.prototype), { constructor: Decimal });
    const classes = registry();
    const record = writeRecord({ kind: 'value', content }, classes, 1000, () => undefined);
    expect((readRecord(record, classes) as any).content.digits()).toBe('restored');
  });

  it("leaves an error's cause out", () => {
    expect(write(new Error('failed', { cause: { password: 'hunter2' } }))).not.toContain('hunter2');
  });

  it.each<[unknown, RegExp]>([
    [{ run() {} }, /holds a function/],
    [[Symbol('id')], /holds a symbol/],
    [new Vault(), /Vault has private state/],
    [new WeakMap(), /private state/],
    [Promise.resolve(), /private state/],
    [new Float64Array(1), /private state/],
    [new (class Box {})(), /two different classes/],
    [new (class {})(), /no usable name/],
    [Object.create({ inherited: 1 }), /belongs to no class/],
  ])('refuses what it would restore wrongly (%#)', (value, reason) => {
    expect(() => copy([value])).toThrow(reason);
  });

  it.each([
    '{"v":2,"kind":"value","content":1}',
    '{"v":1,"kind":"other"}',
    '{"v":1,"kind":"value","content":["other"]}',
  ])('refuses %s, from a later release', (record) => {
    expect(() => readRecord(record, registry())).toThrow(/version|later release/);
  });
});

describe('fingerprints', () => {
  const sorted = (value: any): any => {
    if (Array.isArray(value)) return value.map(sorted);
    if (typeof value !== 'object' || value === null) return value;
    return Object.fromEntries(
      Object.keys(value)
        .sort()
        .map((key) => [key, sorted(value[key])]),
    );
  };

  it('hold all of a JSON body, in one order', () => {
    const property = fc.property(fc.json(), (json) => {
      const body = JSON.parse(json);
      expect(canonical(sorted(body))).toBe(canonical(body));
      expect(JSON.stringify(sorted(JSON.parse(canonical(body))[0]))).toBe(
        JSON.stringify(sorted(body)),
      );
    });
    fc.assert(property, runs);
  });
});

describe('the key header', () => {
  it('gives back any printable key that was quoted', () => {
    const property = fc.property(
      fc.string({ minLength: 1, maxLength: 255 }),
      (key) => parseKeyHeader(JSON.stringify(key)) === key,
    );
    fc.assert(property, runs);
  });
});
