import { beforeEach, expect, it, jest } from '@jest/globals';
import { MemoryIdempotencyStore } from 'nestjs-ballast';
import { advance } from '../support/async.js';
import { bid, CLAIMED, RECOVERED } from './bids.js';

beforeEach(() => {
  jest.useFakeTimers();
});

async function finish(store: MemoryIdempotencyStore, ttlMs: number, record = '1') {
  const claim = bid({ ttlMs });
  await store.claim(claim);
  await store.complete(claim, record);
  return claim.key;
}

it('refuses new keys when it is full, and still serves the ones it has', async () => {
  const store = new MemoryIdempotencyStore({ maxKeys: '2' });
  const finished = await finish(store, 1000);
  const orphan = bid({ leaseMs: 0 });
  await store.claim(orphan);

  await expect(store.claim(bid())).rejects.toThrow('full: it has reached maxKeys (2)');
  expect(await store.claim(bid({ key: finished }))).toMatchObject({ state: 'done' });
  expect(await store.claim(bid({ key: orphan.key }))).toEqual(RECOVERED);
});

it('makes room from a short-lived key that came after a long-lived one', async () => {
  const store = new MemoryIdempotencyStore({ maxKeys: 2 });
  await finish(store, 60_000);
  await finish(store, 1000);
  await advance(1000);
  expect(await store.claim(bid())).toEqual(CLAIMED);
});

it('counts the size of results, until they expire', async () => {
  const store = new MemoryIdempotencyStore({ maxSize: 100 });
  for (let n = 0; n < 10; n++) await finish(store, 1000);
  await finish(store, 1000, 'x'.repeat(200));
  await expect(store.claim(bid())).rejects.toThrow('maxSize (100)');
  await advance(1000);
  expect(await store.claim(bid())).toEqual(CLAIMED);
});

it('expires every key when each has a lifetime of its own', async () => {
  const store = new MemoryIdempotencyStore({ maxKeys: 200 });
  for (let round = 0; round < 3; round++) {
    for (let n = 1; n <= 200; n++) await finish(store, round * 200 + n);
    await expect(store.claim(bid())).rejects.toThrow('full');
    await advance(600);
  }
  expect(jest.getTimerCount()).toBe(0);
});
