import { MemoryIdempotencyStore } from 'nestjs-ballast';
import { bidFor, callsOf, median, newKey } from './workload.js';

const ROUNDS = 5;

async function nanosecondsEach(bids, call) {
  const startedAt = performance.now();
  for (const bid of bids) await call(bid);
  return (1e6 * (performance.now() - startedAt)) / bids.length;
}

/**
 * A first call, a replay of a random key, and a lookup of one in a Map of the same size, which
 * shows what the processor's caches alone make of the size.
 */
export async function memoryCosts(size, calls) {
  const store = new MemoryIdempotencyStore({ maxKeys: 2 * size, maxSize: 1e9 });
  const { first, replay } = callsOf(store);
  const keys = Array.from({ length: size }, newKey);
  const map = new Map(keys.map((key) => [key, { key }]));
  for (const key of keys) await first(bidFor(key));

  const bids = (keyOf) => Array.from({ length: calls }, () => bidFor(keyOf()));
  // A copy, as each real call hashes its key anew.
  const oldKey = () => Buffer.from(keys[Math.floor(Math.random() * size)]).toString();
  const samples = [[], [], []];
  for (let round = 0; round < ROUNDS; round++) {
    // These expire at once and are dropped by later claims, so the store keeps its size.
    const shortLived = bids(newKey).map((bid) => ({ ...bid, ttlMs: 1 }));
    samples[0].push(await nanosecondsEach(shortLived, first));
    samples[1].push(await nanosecondsEach(bids(oldKey), replay));
    samples[2].push(await nanosecondsEach(bids(oldKey), ({ key }) => map.get(key).key));
  }
  return samples.map(median);
}
