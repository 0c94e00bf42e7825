import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { Client } from 'pg';
import { until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describePostgres, startPostgres } from '../support/postgres.js';
import { describeRedis, DURABLE, startRedis } from '../support/redis.js';
import { openBackends, openShop, spawnShop } from './shop-process.js';

jest.setTimeout(240_000);

async function redis() {
  const server = await startRedis(DURABLE);
  const countRecords = async () =>
    (await server.cli('keys', '*')).split('\n').filter((key) => key && !key.startsWith('shop:'))
      .length;
  return { ...server, countRecords, empty: () => server.cli('flushall') };
}

async function postgres() {
  const server = await startPostgres();
  async function query(sql: string) {
    const client = new Client(server.url);
    await client.connect();
    return client.query(sql).finally(() => client.end());
  }
  return {
    ...server,
    query,
    countRecords: async () => (await query('TABLE ballast_idempotency')).rowCount,
    empty: () => query('DROP SCHEMA public CASCADE; CREATE SCHEMA public'),
  };
}

for (const [describeStore, variable, start] of [
  [describeRedis, 'REDIS_URL', redis],
  [describePostgres, 'DATABASE_URL', postgres],
] as const) {
  describeStore(`the shop with ${variable}`, () => {
    let store: Awaited<ReturnType<typeof start>>;
    beforeAll(async () => {
      store = await start();
    });
    afterAll(() => store.stop());

    /** The fakes have a process of their own, so that the ledger outlives any one shop. */
    async function deploy() {
      await store.empty();
      const backends = await openBackends();
      const env = { ...backends.env, [variable]: store.url, NODE_ENV: 'production' };
      return { backends, openInstance: (extra = {}) => openShop({ ...env, ...extra }) };
    }

    it('charges once for duplicates sent to two instances', async () => {
      const { backends, openInstance } = await deploy();
      const shops = await Promise.all([openInstance(), openInstance()]);
      await backends.set('gateway', 'slow');

      await Promise.all([...shops, ...shops].map((shop) => shop.checkOut('a')));
      for (const shop of shops) {
        expect(await shop.settled('a')).toMatchObject({ status: 'paid', chargeId: 'ch_1' });
        expect((await shop.checkOut('a')).status).toBe(201);
        expect((await shop.checkOut('a', { amount: 1 })).status).toBe(422);
        expect((await shop.send('/switches')).status).toBe(404);
        expect((await shop.send('/resilience')).status).toBe(403);
      }
      expect(await backends.ledger()).toHaveLength(1);
      expect(await store.countRecords()).toBe(1);
    });

    it('settles, after a crash, an order whose answer was lost', async () => {
      const { backends, openInstance } = await deploy();
      const crashing = await openInstance();
      await backends.set('gateway', 'hung');
      expect((await crashing.checkOut('a')).status).toBe(202);
      crashing.running.child.kill('SIGKILL');
      await crashing.running.closed;

      await backends.set('gateway', 'healthy');
      const successor = await openInstance();
      expect(await successor.settled('a')).toMatchObject({ status: 'paid', chargeId: 'ch_1' });
      expect(await backends.ledger()).toHaveLength(1);
    });

    it('fails readiness on SIGTERM, and still takes and records an order', async () => {
      const { backends, openInstance } = await deploy();
      const [leaving, staying] = await Promise.all([
        openInstance({ DRAIN_SECONDS: '10' }),
        openInstance(),
      ]);
      leaving.running.child.kill('SIGTERM');
      await until(async () => (await leaving.send('/health/ready')).status === 503);
      expect((await leaving.send('/health/live')).status).toBe(200);
      expect((await leaving.checkOut('a')).status).toBe(201);

      await leaving.running.closed;
      expect(leaving.running.output).not.toMatch(/ERROR/);
      expect(await staying.order('a')).toMatchObject({ status: 'paid' });
      expect(await backends.ledger()).toHaveLength(1);
    });

    it('stays ready while the store is frozen or dead, charges nothing, and recovers', async () => {
      await store.empty();
      const shop = await openShop({ [variable]: store.url });
      const readiness = async () => (await shop.send('/health/ready')).body.status;
      afterTest(store.restart);

      for (const outage of [store.freeze, store.kill]) {
        await outage();
        await until(async () => (await readiness()) === 'degraded');
        expect((await shop.send('/health/ready')).status).toBe(200);
        expect((await shop.send('/health/live')).status).toBe(200);
        expect((await shop.send('/home')).status).toBe(200);
        expect((await shop.checkOut('a')).status).toBe(503);
      }
      expect(await shop.ledger()).toEqual([]);

      const latecomer = spawnShop({ [variable]: store.url });
      expect((await latecomer.closed)[0]).toBe(1);
      expect(latecomer.output).toContain(`Cannot connect to ${variable}`);

      await store.restart();
      await until(async () => (await readiness()) === 'ok', 60_000);
      await shop.checkOut('a');
      expect((await shop.settled('a')).status).toBe('paid');
      expect(await shop.ledger()).toHaveLength(1);
    });
  });
}

describeRedis('the shop with both', () => {
  describePostgres('variables', () => {
    it('keeps idempotency records in Redis, and orders in PostgreSQL', async () => {
      const [cache, database] = await Promise.all([redis(), postgres()]);
      afterTest(() => Promise.all([cache.stop(), database.stop()]));
      const shop = await openShop({ REDIS_URL: cache.url, DATABASE_URL: database.url });

      await shop.checkOut('a');
      await shop.settled('a');
      expect(await cache.countRecords()).toBe(1);
      expect(await cache.cli('keys', 'shop:*')).toBe('');
      expect((await database.query('SELECT id FROM shop_orders')).rows).toEqual([{ id: 'a' }]);
    });
  });
});
