import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { ConflictException } from '@nestjs/common';
import type { Redis } from 'ioredis';
import type { IdempotencyStore } from 'nestjs-ballast';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { afterTest } from '../support/cleanup.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, startPostgres } from '../support/postgres.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { makeEveryKindOfCall, Receipt } from './fixture-app.js';

// A release that changes a format adds its own files, with NEW_FIXTURES=<version> on this spec.
// The old ones stay as they are: users' stores hold such records during an upgrade.
const FOLDER = 'test/stores/fixtures';
const { NEW_FIXTURES } = process.env;

const filesOf = (store: string) => readdirSync(FOLDER).filter((file) => file.startsWith(store));
const read = (file: string) => JSON.parse(readFileSync(`${FOLDER}/${file}`, 'utf8'));
const add = (store: string, content: unknown) =>
  writeFileSync(`${FOLDER}/${store}-${NEW_FIXTURES}.json`, JSON.stringify(content), { flag: 'wx' });

async function expectOnlyReplays(store: IdempotencyStore) {
  const { runs, response, receipt, declined, cutOff } = await makeEveryKindOfCall(store);
  expect(runs).toBe(0);
  expect(response).toEqual([201, '/orders/1', '{"id":"order-1","amount":1999}']);
  expect(receipt).toStrictEqual(new Receipt());
  expect(declined).toBeInstanceOf(ConflictException);
  expect(declined.message).toBe('Card declined');
  expect(cutOff.code).toBe('IDEMPOTENCY_OUTCOME_UNKNOWN');
}

describeRedis('what a release left in Redis', () => {
  async function emptyRedis() {
    const server = await startRedis();
    afterTest(() => server.stop());
    return (await connectRedis('ioredis', server)) as Redis;
  }

  if (NEW_FIXTURES) {
    it('is recorded', async () => {
      const redis = await emptyRedis();
      await makeEveryKindOfCall(new RedisIdempotencyStore(redis));
      const dump = async (key) => ({
        key,
        value: await redis.get(key),
        pttl: await redis.pttl(key),
      });
      add('redis', await Promise.all((await redis.keys('*')).map(dump)));
      await expectOnlyReplays(new RedisIdempotencyStore(redis));
    });
    return;
  }

  it.each(filesOf('redis'))('is replayed from %s', async (file) => {
    const redis = await emptyRedis();
    for (const { key, value, pttl } of read(file)) await redis.set(key, value, 'PX', pttl);
    await expectOnlyReplays(new RedisIdempotencyStore(redis));
  });
});

describePostgres('what a release left in PostgreSQL', () => {
  async function emptyPostgres() {
    const server = await startPostgres();
    afterTest(() => server.stop());
    return connectPool(server);
  }

  if (NEW_FIXTURES) {
    it('is recorded', async () => {
      const pool = await emptyPostgres();
      await makeEveryKindOfCall(new PostgresIdempotencyStore(pool));
      const { rows } = await pool.query('SELECT * FROM ballast_idempotency');
      add('postgres', { sql: PostgresIdempotencyStore.tableSql(), rows });
      await expectOnlyReplays(new PostgresIdempotencyStore(pool));
    });
    return;
  }

  it.each(filesOf('postgres'))('is replayed from %s', async (file) => {
    const pool = await emptyPostgres();
    const { sql, rows } = read(file);
    await pool.query(sql);
    await pool.query(
      `INSERT INTO ballast_idempotency
       SELECT * FROM json_populate_recordset(NULL::ballast_idempotency, $1)`,
      [JSON.stringify(rows)],
    );
    await expectOnlyReplays(new PostgresIdempotencyStore(pool));
  });
});
