import { describe, expect, it } from '@jest/globals';
import { MemoryIdempotencyStore } from 'nestjs-ballast';
import { bid } from '../stores/bids.js';
import { read, registryOf, write } from './records.js';

const classNamed = (name: string) => ({ [name]: class {} })[name];

describe('the classes of results', () => {
  it('are learnt up to 1,000', () => {
    const registry = registryOf();
    const first = classNamed('First');
    for (let count = 0; count < 5; count++) registry.nameOf(first);
    for (let count = 1; count < 1000; count++) registry.nameOf(classNamed(`C${count}`));
    expect(() => registry.nameOf(classNamed('OneMore'))).toThrow('no usable name');
  });

  it('must not hide state, themselves or in a parent', () => {
    class Vault {
      #secret = 1;
      open = () => this.#secret;
    }
    for (const type of [Vault, class Safe extends Vault {}, class Handles extends WeakMap {}]) {
      expect(() => registryOf().nameOf(type)).toThrow('private state');
    }
    for (const parent of [Error, Map, classNamed('Plain')]) {
      expect(registryOf().nameOf(class Child extends (parent as any) {})).toBe('Child');
    }
  });

  it("must not borrow a built-in's name", () => {
    expect(() => registryOf().nameOf(classNamed('TypeError'))).toThrow('two different classes');
  });

  it('must be known to the reader, who is told how', () => {
    const Receipt = classNamed('Receipt');
    expect(() => read(write(new Receipt()))).toThrow('Receipt is unknown here; add it to `types`');
  });
});

describe('a record', () => {
  it("leaves out an error's cause, and keeps its other fields", () => {
    const error = Object.assign(new Error('declined'), { code: 'X', cause: { token: 'secret' } });
    const record = write(Object.assign(error, { options: { cause: 'secret' } }));
    expect(record).not.toContain('secret');
    expect(read(record).code).toBe('X');
  });

  it("keeps the fields of an array's subclass whose names have digits", () => {
    class Page extends Array {}
    const page = Object.assign(Page.from({ length: 11 }, String), { top10: 1, '2nd': 2 });
    const registry = registryOf(Page);
    expect({ ...read(write(page, registry), registry) }).toEqual({ ...page });
  });

  it('may be exactly as large as its limit', () => {
    const { length } = write('a');
    expect(write('a', registryOf(), length)).toBe(write('a'));
    expect(write('a', registryOf(), length - 1)).toContain('maxResultBytes');
  });
});

describe('the memory store', () => {
  it('is full at exactly maxSize, and counts a rewritten result once', async () => {
    const store = new MemoryIdempotencyStore({ maxSize: 4 });
    const [first, second] = [bid(), bid()];
    await store.claim(first);
    for (let save = 0; save < 3; save++) await store.complete(first, 'ab');
    await store.claim(second);
    await store.complete(second, 'cd');
    await expect(store.claim(bid())).rejects.toThrow('maxSize (4)');
  });

  it('says no to an owner of a key that it does not have', async () => {
    expect(await new MemoryIdempotencyStore().renew(bid())).toBe(false);
  });
});
