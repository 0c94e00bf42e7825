import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Post, Res } from '@nestjs/common';
import type { Redis } from 'ioredis';
import { Idempotent, MemoryIdempotencyStore, Timeout } from 'nestjs-ballast';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { bid } from '../stores/bids.js';
import { platforms, serve } from '../support/app.js';
import { deferred, delay, failure, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres } from '../support/postgres.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { rejecting } from '../support/protect.js';
import { useDatabase } from './database.js';
import { codeOf, refused, RESULT, shop } from './shop.js';

describe('duplicates of a call that fails', () => {
  it.each([50, 500])('make claims in proportion, when there are %d', async (count) => {
    const store = new MemoryIdempotencyStore();
    const claims = jest.spyOn(store, 'claim');
    const body = jest.fn(() => delay(0).then(rejecting(refused())));
    const { order } = await shop(store, { body });
    await Promise.all(Array.from({ length: count }, () => failure(order())));
    expect(body).toHaveBeenCalledTimes(count);
    expect(claims.mock.calls.length).toBeLessThanOrEqual(3 * count);
  });
});

describeRedis('Redis', () => {
  async function open() {
    const server = await startRedis();
    afterTest(() => server.stop());
    const redis = (await connectRedis('ioredis', server)) as Redis;
    return { redis, store: new RedisIdempotencyStore(redis) };
  }

  it.each(['charge', 'ship'])(
    'may lose a claim during %s: this process still runs once, and saves',
    async (name) => {
      const { redis, store } = await open();
      const { order, faults, ran } = await shop(store);
      const gate = deferred();
      faults[name] = () => gate.promise;
      const first = order();
      await until(() => ran.includes(name));
      await redis.flushall();
      const duplicate = order();
      await delay(50);
      gate.resolve();
      expect([await first, await duplicate, await (await shop(store)).order()]).toEqual([
        RESULT,
        RESULT,
        RESULT,
      ]);
      expect(ran).toHaveLength(3);
    },
  );

  it('takes the result of a method without steps whose claim it has lost', async () => {
    const { redis, store } = await open();
    const body = jest.fn(() => redis.flushall());
    const { order } = await shop(store, { body });
    expect([await order(), await order(), body.mock.calls.length]).toEqual(['OK', 'OK', 1]);
  });

  it('renews a lease at maxmemory', async () => {
    const { redis, store } = await open();
    const claim = bid({ leaseMs: 1000 });
    await store.claim(claim);
    await redis.config('SET', 'maxmemory', '1');
    expect(await store.renew({ ...claim, leaseMs: 600_000 })).toBe(true);
    expect((await store.inspect(claim.key))?.expiresInMs).toBeGreaterThan(1_100_000);
  });
});

describePostgres('a locked table', () => {
  const db = useDatabase();

  it('leaves no backlog behind the calls that it has refused', async () => {
    const pool = connectPool(db.server);
    const { order } = await shop(new PostgresIdempotencyStore(pool), {
      storeTimeout: 300,
      body: () => 'ok',
    });
    const lock = await db.admin.connect();
    await lock.query('BEGIN; LOCK ballast_idempotency');
    const queries = jest.spyOn(pool, 'query');
    const codes = await Promise.all(Array.from({ length: 2000 }, (_, n) => codeOf(order(n))));
    expect([new Set(codes), pool.waitingCount]).toEqual([new Set(['STORE_UNAVAILABLE']), 0]);
    await lock.query('COMMIT');
    lock.release();
    await until(() => order('next').catch(() => false));
    expect(queries.mock.calls.length).toBeLessThan(50);
  });
});

describe.each(platforms)('a success that comes after its timeout, on %s', (platform) => {
  it.each(['before', 'after'])('keeps the status and headers that were set %s it', async (when) => {
    const gate = deferred();
    @Controller()
    class Orders {
      @Post()
      @Idempotent({ wait: '10s' })
      @Timeout(30)
      async create(@Res({ passthrough: true }) response) {
        const describe = () => response.status(202).header('Location', '/orders/1');
        if (when === 'before') describe();
        await gate.promise;
        if (when === 'after') describe();
        return { id: 1 };
      }
    }
    const { post } = await serve(platform, { controllers: [Orders] });
    const send = () => post('/', {}, { 'idempotency-key': 'k' });
    expect((await send()).status).toBe(504);
    gate.resolve();
    const replay = await send();
    expect([replay.status, replay.headers.get('location'), await replay.json()]).toEqual([
      202,
      '/orders/1',
      { id: 1 },
    ]);
  });
});
