import { randomBytes, randomUUID } from 'node:crypto';
import type { IdempotencyClaim } from 'nestjs-ballast';
import { type RedisClient, RedisIdempotencyStore } from 'nestjs-ballast/redis';

export const CLAIMED = { state: 'claimed', recovered: false };
export const RECOVERED = { state: 'claimed', recovered: true };

/** A new owner's bid, for a new key unless one is given. */
export const bid = (terms: Partial<IdempotencyClaim> = {}): IdempotencyClaim => ({
  key: randomBytes(32).toString('hex'),
  owner: randomUUID(),
  fingerprint: 'f'.repeat(64),
  leaseMs: 600_000,
  ttlMs: 600_000,
  takeOver: true,
  ...terms,
});

/** A store past its first claims, which go by script so as to read the eviction policy. */
export async function warmedUp(client: RedisClient) {
  const store = new RedisIdempotencyStore(client);
  const claims = Array.from({ length: 32 }, () => bid());
  await Promise.all(claims.map((one) => store.claim(one).then(() => store.complete(one, '0'))));
  return store;
}
