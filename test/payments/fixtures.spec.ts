import { readFileSync, writeFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import type { Redis } from 'ioredis';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { connectionLost } from '../idempotency/ledger-store.js';
import { failure } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, startPostgres } from '../support/postgres.js';
import { rejecting } from '../support/protect.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { refused, RESULT, shop } from './shop.js';

// What format 2 added. NEW_FIXTURES=1 records a file that is missing, and never changes one.
const fileOf = (store: string) => `test/payments/fixtures/${store}-v2.json`;
const KEY = Buffer.alloc(32, 'fixture').toString('base64');
const open = (store, keys?: string[]) =>
  shop(store, { ttl: '99y', module: keys && { encryption: { keys } } });

async function fixtureOf(name: string, store, dump: () => Promise<unknown>) {
  if (process.env.NEW_FIXTURES) {
    for (const kind of ['plain', 'sealed']) {
      const { order, faults } = await open(store, kind === 'sealed' ? [KEY] : undefined);
      await order(`${kind} done`);
      faults.ship = rejecting(refused());
      await failure(order(`${kind} failed`));
      faults.ship = rejecting(connectionLost());
      await failure(order(`${kind} unknown`));
    }
    writeFileSync(fileOf(name), JSON.stringify(await dump()), { flag: 'wx' });
  }
  return JSON.parse(readFileSync(fileOf(name), 'utf8'));
}

async function expectToResume(store) {
  const { order, ran, support } = await open(store, [KEY]);
  const unknown = (await support.unknown()).map(({ key, steps }) => [key, steps.length]);
  expect(unknown.sort()).toEqual([
    ['plain unknown', 2],
    ['sealed unknown', 2],
  ]);
  for (const kind of ['plain', 'sealed']) {
    expect((await support.inspect({ key: `${kind} done` }))?.steps).toHaveLength(3);
    for (const state of ['done', 'failed', 'unknown'])
      expect(await order(`${kind} ${state}`)).toEqual(RESULT);
    expect(ran.splice(0)).toEqual(['ship', 'ship (recovered)']);
  }
}

describeRedis('format 2 in Redis', () => {
  it('is replayed, resumed and listed', async () => {
    const server = await startRedis();
    afterTest(() => server.stop());
    const redis = (await connectRedis('ioredis', server)) as Redis;
    const store = new RedisIdempotencyStore(redis);
    const entry = async (key) => [key, await redis.get(key), await redis.pttl(key)];
    const dump = async () => Promise.all((await redis.keys('*')).map(entry));
    for (const [key, value, pttl] of await fixtureOf('redis', store, dump))
      await redis.set(key, value, 'PX', pttl);
    await expectToResume(store);
  });
});

describePostgres('format 2 in PostgreSQL', () => {
  it('is replayed, resumed and listed, in the table of format 1', async () => {
    const server = await startPostgres();
    afterTest(() => server.stop());
    const pool = connectPool(server);
    await pool.query(JSON.parse(readFileSync('test/stores/fixtures/postgres-v1.json', 'utf8')).sql);
    const store = new PostgresIdempotencyStore(pool, { createTable: false });
    const dump = async () => (await pool.query('DELETE FROM ballast_idempotency RETURNING *')).rows;
    await pool.query(
      'INSERT INTO ballast_idempotency SELECT * FROM json_populate_recordset(NULL::ballast_idempotency, $1)',
      [JSON.stringify(await fixtureOf('postgres', store, dump))],
    );
    await expectToResume(store);
  });
});
