import { readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { Controller, Post, UseGuards } from '@nestjs/common';
import {
  currentCall,
  Idempotent,
  type IdempotentOptions,
  MemoryIdempotencyStore,
} from 'nestjs-ballast';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { connectionLost } from '../idempotency/ledger-store.js';
import { serve } from '../support/app.js';
import { deferred, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { describePostgres, startPostgres } from '../support/postgres.js';
import { connectPool } from '../support/postgres-pool.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { connectRedis } from '../support/redis-clients.js';
import { send, signIn } from './support.js';

const acme = { sub: 'u1', tenantId: 'acme' };
const globex = { sub: 'u1', tenantId: 'globex' };
const tenant = (request) => request.user.tenantId;

/** One release of a service. Its answer names the release that ran, and the downstream key. */
async function deploy(store, release: string, options: IdempotentOptions, module = {}) {
  const state = { keys: [] as string[], work: (): unknown => undefined };
  @Controller()
  @UseGuards(signIn)
  class Orders {
    @Post()
    @Idempotent({ name: 'orders', ...options })
    async create() {
      state.keys.push(currentCall().idempotencyKey('charge'));
      await state.work();
      return release;
    }
  }
  const { url } = await serve(
    'express',
    { controllers: [Orders] },
    { idempotency: { store }, ...module },
  );
  const order = async (key: string, user: object = acme, headers = {}) => {
    const { status, text } = await send(url, {
      user,
      body: {},
      headers: { 'idempotency-key': key, ...headers },
    });
    return status < 300 ? text : (JSON.parse(text).code ?? status);
  };
  return Object.assign(state, { order });
}

function changesOver(createStore: () => unknown, common: IdempotentOptions = {}) {
  it.each<[string, IdempotentOptions, object]>([
    ['name', { name: 'checkout', previous: [{ name: 'orders' }] }, {}],
    ['scope', { scope: (it) => `user ${it.user.sub}`, previous: [{ scope: 'default' }] }, {}],
    ['tenant', { previous: [{ tenant: false }] }, { tenant }],
  ])(
    'a change of %s runs no key twice, while both releases serve',
    async (_name, options, module) => {
      const store = await createStore();
      const before = await deploy(store, 'before', common);
      const after = await deploy(store, 'after', { ...common, ...options }, module);
      expect([await before.order('a'), await after.order('a')]).toEqual(['before', 'before']);
      expect([await after.order('b'), await after.order('b')]).toEqual(['after', 'after']);
      expect(await before.order('b')).toMatch(/^after$|KEY_REUSED/);

      const gate = deferred();
      before.work = () => gate.promise;
      const running = before.order('c');
      await until(() => before.keys.length === 2);
      expect(await after.order('c')).toBe('IDEMPOTENCY_KEY_IN_USE');
      gate.resolve();
      expect([await running, before.keys.length, after.keys.length]).toEqual(['before', 2, 1]);
    },
  );
}

describe('in memory', () => {
  changesOver(() => new MemoryIdempotencyStore());

  it.each(['before', 'after'])(
    'a run that %s left unknown is recovered with its downstream key',
    async (first) => {
      const store = new MemoryIdempotencyStore();
      const before = await deploy(store, 'before', {});
      const after = await deploy(store, 'after', { name: 'new', previous: [{ name: 'orders' }] });
      const crashing = first === 'before' ? before : after;
      crashing.work = () => Promise.reject(connectionLost());
      await crashing.order('a');
      crashing.work = () => undefined;
      expect([await after.order('a'), await after.order('a')]).toEqual(['after', 'after']);
      const keys = [...before.keys, ...after.keys];
      expect([keys.length, new Set(keys).size]).toEqual([2, 1]);
    },
  );

  it('tenants have their own runs during the changeover', async () => {
    const store = new MemoryIdempotencyStore();
    await (await deploy(store, 'before', {})).order('a');
    const after = await deploy(store, 'after', { previous: [{ tenant: false }] }, { tenant });
    await after.order('b');
    expect([await after.order('a', globex), await after.order('b', globex)]).toEqual([
      'after',
      'after',
    ]);
    expect(new Set(after.keys).size).toBe(3);
  });

  it('a key from before `tenant` is refused until the user says what to do', async () => {
    const store = new MemoryIdempotencyStore();
    await (await deploy(store, 'before', {})).order('a');
    const after = await deploy(store, 'after', {}, { tenant });
    expect([await after.order('a'), await after.order('b')]).toEqual([
      'IDEMPOTENCY_OUTCOME_UNKNOWN',
      'after',
    ]);
    expect(logged(/previous: \[{ tenant: false }]/)).toHaveLength(1);
    expect(await (await deploy(store, 'later', { previous: [] }, { tenant })).order('a')).toBe(
      'later',
    );
  });

  // Users' stores hold these. If this fails, fix the code, not the fixture.
  const fixtures = JSON.parse(readFileSync('test/tenants/fixtures/records.json', 'utf8'));
  it.each<any>(fixtures)(
    'a stored record replays to its owner: $title',
    async ({ sent, claim, record }) => {
      const store = new MemoryIdempotencyStore();
      const terms = { ...claim, owner: 'earlier', leaseMs: 60_000, ttlMs: 60_000, takeOver: false };
      await store.claim(terms);
      await store.complete(terms, record);
      const { order } = await deploy(store, 'now', {}, sent.hasResolver ? { tenant } : {});
      expect(await order(sent.key, sent.user, sent.headers)).toBe('stored');
    },
  );
});

describeRedis('on Redis', () =>
  changesOver(async () => {
    const redis = await startRedis();
    afterTest(() => redis.stop());
    return new RedisIdempotencyStore(await connectRedis('ioredis', redis));
  }),
);

describePostgres('on PostgreSQL, in transactions', () =>
  changesOver(
    async () => {
      const postgres = await startPostgres();
      afterTest(() => postgres.stop());
      return new PostgresIdempotencyStore(connectPool(postgres));
    },
    { transactional: true, storeTimeout: '10s' },
  ),
);
