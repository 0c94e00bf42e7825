import { afterAll, beforeAll, describe, it } from '@jest/globals';
import { MemoryIdempotencyStore } from 'nestjs-ballast';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { idempotencyStoreContract } from 'nestjs-ballast/testing';
import { DataSource } from 'typeorm';
import pg from 'pg';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, type PostgresServer, startPostgres } from '../support/postgres.js';
import { connectRedis, redisLibraries } from '../support/redis-clients.js';
import { describeRedis, startRedis, startRedisCluster } from '../support/redis.js';
import { warmedUp } from './bids.js';

function keepsTheContract(...[create, options]: Parameters<typeof idempotencyStoreContract>) {
  const rules = idempotencyStoreContract(create, { steps: true, support: true, ...options });
  for (const { name, run } of rules) it(name, run);
}

describe('MemoryIdempotencyStore', () => {
  keepsTheContract(() => new MemoryIdempotencyStore());
});

describeRedis.each([
  ['one server', startRedis],
  ['a Cluster', startRedisCluster],
])('RedisIdempotencyStore on %s', (_, start) => {
  let redis: Awaited<ReturnType<typeof start>>;
  beforeAll(async () => {
    redis = await start();
  });
  afterAll(() => redis.stop());

  describe('while it claims by script alone', () => {
    keepsTheContract(async () => new RedisIdempotencyStore(await connectRedis('ioredis', redis)));
  });

  describe.each(redisLibraries)('with %s', (library) => {
    keepsTheContract(async () => warmedUp(await connectRedis(library, redis)));
  });
});

describePostgres('PostgresIdempotencyStore', () => {
  let server: PostgresServer;
  let orm: DataSource;
  beforeAll(async () => {
    server = await startPostgres();
    orm = await new DataSource({ type: 'postgres', url: server.url, driver: pg }).initialize();
  });
  afterAll(async () => {
    await orm.destroy();
    await server.stop();
  });

  describe.each(['read\\ committed', 'serializable'])('where the default is %s', (level) => {
    const options = `-c default_transaction_isolation=${level}`;
    keepsTheContract(() => new PostgresIdempotencyStore(connectPool(server, { options })), {
      transactional: true,
    });
  });

  describe("in TypeORM's pool and transactions", () => {
    keepsTheContract(
      () =>
        new PostgresIdempotencyStore((orm.driver as any).master, {
          transaction: (run) => orm.transaction((manager) => run(manager)),
        }),
      { transactional: true },
    );
  });
});
