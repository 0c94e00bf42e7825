import { afterAll, beforeAll, describe } from '@jest/globals';
import type { Redis } from 'ioredis';
import { type IdempotencyStore, MemoryIdempotencyStore } from 'nestjs-ballast';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, startPostgres } from '../support/postgres.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis, startRedis } from '../support/redis.js';

export interface OpenedStore {
  store: Required<IdempotencyStore>;
  /** All that the store holds, as text. */
  dump: () => Promise<string>;
}

/** Runs a suite on each of the three stores. `open` gives an empty one. */
export function describeStores(title: string, suite: (open: () => Promise<OpenedStore>) => void) {
  const withServer = (start, open: (server) => Promise<any>) => () => {
    let server;
    beforeAll(async () => void (server = await start()));
    afterAll(() => server.stop());
    suite(() => open(server));
  };

  describe(`${title}, in memory`, () => {
    suite(async () => {
      const store: any = new MemoryIdempotencyStore();
      const held = () => [...store.entries.values()].map((it) => [it.label, it.steps, it.record]);
      return { store, dump: async () => held().join() };
    });
  });
  describeRedis(
    `${title}, on Redis`,
    withServer(startRedis, async (server) => {
      const redis = (await connectRedis('ioredis', server)) as Redis;
      await redis.flushall();
      const dump = async () => (await redis.mget(await redis.keys('*'))).join();
      return { store: new RedisIdempotencyStore(redis), dump };
    }),
  );
  describePostgres(
    `${title}, on PostgreSQL`,
    withServer(startPostgres, async (server) => {
      const pool = connectPool(server);
      await pool.query(`${PostgresIdempotencyStore.tableSql()} TRUNCATE ballast_idempotency`);
      const rows = async () => (await pool.query('SELECT * FROM ballast_idempotency')).rows;
      const dump = async () => (await rows()).flatMap(Object.values).join();
      return { store: new PostgresIdempotencyStore(pool), dump };
    }),
  );
}

/** A store with only the four methods that every store has. */
export function plainStore(inner = new MemoryIdempotencyStore()): IdempotencyStore {
  return {
    claim: (claim) => inner.claim(claim),
    renew: (claim) => inner.renew(claim),
    complete: (claim, record) => inner.complete(claim, record),
    release: (claim) => inner.release(claim),
  };
}
