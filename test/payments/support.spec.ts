import { randomBytes, randomUUID } from 'node:crypto';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, Param, Post, Res } from '@nestjs/common';
import { Fallback, Idempotent, MemoryIdempotencyStore, withTenant } from 'nestjs-ballast';
import { connectionLost } from '../idempotency/ledger-store.js';
import { boot, serve } from '../support/app.js';
import { advance, deferred, failure, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { rejecting } from '../support/protect.js';
import { codeOf, refused, RESULT, shop, step } from './shop.js';
import { describeStores, plainStore } from './stores.js';

const newKey = () => randomBytes(32).toString('base64');
const date = expect.any(Date);

async function stuck(store, setup = {}) {
  const made = await shop(store, { onUnknown: 'refuse', ...setup });
  made.faults.charge = rejecting(connectionLost());
  await failure(made.order());
  return made;
}

describeStores('support', (open) => {
  it('sees a key run, and finish', async () => {
    const { order, faults, ran, support } = await shop((await open()).store, { ttl: '1h' });
    expect(await support.inspect({ key: 7 })).toBeUndefined();
    const gate = deferred();
    faults.charge = () => gate.promise;
    const call = order(7);
    await until(() => ran.length === 2);
    expect(await support.inspect({ key: 7 })).toMatchObject({
      state: 'running',
      key: '7',
      startedAt: date,
      steps: [{ name: 'reserve', finishedAt: date }],
    });
    expect(await codeOf(support.resolve({ key: 7 }, 1))).toBe('KEY_IN_USE');
    expect(await codeOf(support.release({ key: 7 }))).toBe('KEY_IN_USE');
    gate.resolve();
    expect(await call).toEqual(RESULT);

    const done = (await support.inspect({ key: '7' }))!;
    expect([done.state, done.steps.map(({ name }) => name)]).toEqual([
      'done',
      ['reserve', 'charge', 'ship'],
    ]);
    expect(+done.expiresAt - +done.finishedAt!).toBeGreaterThan(3_590_000);
    await expect(support.release({ key: 7 })).rejects.toThrow('has a result by now');
    await expect(support.resolve({ key: 8 }, 1)).rejects.toThrow('no such key');
  });

  it('lists an unknown outcome on another instance, and resolves it for every repeat', async () => {
    const { store } = await open();
    const first = await stuck(store);
    await first.order('order-2');
    const { support, events } = await shop(store);
    const [found, ...others] = await support.unknown();
    expect([found, others]).toMatchObject([
      { key: 'order-1', state: 'unknown', steps: [{ name: 'reserve' }] },
      [],
    ]);
    await support.resolve(found, { paid: 5n });
    expect(await first.order()).toEqual({ paid: 5n });
    expect(await codeOf(first.order('order-1', 'other'))).toBe('KEY_REUSED');
    expect(await support.unknown()).toEqual([]);
    expect(events).toMatchObject([
      { type: 'idempotent-resolved', policy: 'checkout', id: found.id },
    ]);
  });

  it('releases it, so that a repeat resumes after the finished steps', async () => {
    const { order, support, ran, events } = await stuck((await open()).store);
    expect(await codeOf(order())).toBe('OUTCOME_UNKNOWN');
    await support.release({ key: 'order-1' });
    expect((await support.inspect({ key: 'order-1' }))?.state).toBe('failed');
    expect(await order()).toEqual(RESULT);
    expect(ran).toEqual(['reserve', 'charge', 'charge', 'ship']);
    expect(events.map(({ type }) => type)).toEqual(['idempotent-unknown', 'idempotent-released']);
  });

  it('sees a key with earlier names once, and releases them all', async () => {
    const previous = [{ name: 'old' }, { tenant: false as const }];
    const { order, support, faults } = await shop((await open()).store, {
      onUnknown: 'refuse',
      previous,
    });
    faults.charge = rejecting(connectionLost());
    await withTenant('acme', () => failure(order()));
    const [{ id }, ...others] = await support.unknown();
    await support.release({ id });
    expect([others, await withTenant('acme', order)]).toEqual([[], RESULT]);
  });

  it('gets no more than it asks for', async () => {
    const { order, support } = await shop((await open()).store, {
      body: rejecting(connectionLost()),
    });
    await Promise.all(Array.from({ length: 120 }, (_, n) => failure(order(n))));
    expect([
      (await support.unknown()).length,
      (await support.unknown({ limit: '3' })).length,
    ]).toEqual([100, 3]);
  });
});

describeStores('encryption', (open) => {
  const withKeys = (...keys: string[]) => ({ module: { encryption: { keys } } });

  it('hides results, steps and keys, and reads them with an older key', async () => {
    const { store, dump } = await open();
    const [old, next] = [newKey(), newKey()];
    const before = await stuck(store, withKeys(old));
    await before.order('order-2');
    expect(await dump()).not.toMatch(/result|reserve|order-/);

    const after = await shop(store, withKeys(next, old));
    expect(await after.support.unknown()).toMatchObject([
      { key: 'order-1', steps: [{ name: 'reserve' }] },
    ]);
    expect([await after.order(), await after.order('order-2')]).toEqual([RESULT, RESULT]);
    expect(after.ran).toEqual(['charge (recovered)', 'ship (recovered)']);
    expect(await (await shop(store, withKeys(next))).order()).toEqual(RESULT);
  });

  it.each([
    ['another key', withKeys(newKey())],
    ['no key', {}],
  ])('refuses, and never reruns, with %s', async (_, setup) => {
    const { store } = await open();
    const writer = await shop(store, withKeys(newKey()));
    await writer.order('done');
    writer.faults.ship = rejecting(refused());
    await failure(writer.order('half'));
    const { order, ran } = await shop(store, setup);
    expect([await codeOf(order('done')), await codeOf(order('half'))]).toEqual([
      'RECORD_UNREADABLE',
      'RECORD_UNREADABLE',
    ]);
    expect([ran, logged(/no key in `idempotency.encryption` opens it/).length]).toEqual([[], 2]);
    expect(await writer.order('half')).toEqual(RESULT);
    expect(writer.ran.slice(6)).toEqual(['ship']);
  });

  it('still opens what was stored in plain', async () => {
    const { store } = await open();
    await (await stuck(store)).order('order-2');
    const { order, ran } = await shop(store, withKeys(newKey()));
    expect([await order(), await order('order-2'), ran.length]).toEqual([RESULT, RESULT, 2]);
  });
});

describeStores('erase', (open) => {
  it("removes one user's results, steps and stale copies, and a duplicate still does not run", async () => {
    const { store, dump } = await open();
    const state = { runs: 0, isDown: false };
    @Injectable()
    class Cards {
      @Idempotent({ key: (user) => user })
      async charge(user: string) {
        return `card of ${user}`;
      }
    }
    @Controller()
    class Orders {
      constructor(private readonly cards: Cards) {}

      @Post('orders/:user')
      @Idempotent()
      async create(@Param('user') user: string) {
        state.runs++;
        return { card: await this.cards.charge(user) };
      }

      @Get('profile')
      @Fallback({ stale: '1h' })
      async profile() {
        if (state.isDown) throw refused();
        return 'profile';
      }
    }
    const { post, get, resilience } = await serve(
      'express',
      { controllers: [Orders], providers: [Cards] },
      {
        scope: (request) => Number(request.headers.user),
        idempotency: { store, storeTimeout: '20s' },
      },
    );
    const order = (user: string, name: string) =>
      post(`/orders/${name}`, {}, { user, 'idempotency-key': 'k' });
    const profile = async (user: string) => (await get('/profile', { headers: { user } })).status;
    await Promise.all([order('1', 'ann'), order('2', 'bob'), profile('1'), profile('2')]);
    expect(
      (await resilience.idempotency('Orders.create').inspect({ key: 'k', scope: 1 }))?.state,
    ).toBe('done');

    expect(await resilience.erase({ scope: 1 })).toEqual({
      records: 2,
      staleCopies: 1,
      running: 0,
    });
    expect((await dump()).match(/card of \w+|"body"/g)?.sort()).toEqual(['"body"', 'card of bob']);
    expect(await (await order('1', 'ann')).json()).toMatchObject({
      code: 'IDEMPOTENCY_RECORD_UNREADABLE',
    });
    expect(await (await order('2', 'bob')).json()).toEqual({ card: 'card of bob' });
    state.isDown = true;
    expect([state.runs, await profile('1'), await profile('2')]).toEqual([2, 500, 200]);
  });
});

describe('on a route', () => {
  async function openShop(onUnknown: 'rerun' | 'refuse') {
    const faults: (() => unknown)[] = [];
    @Injectable()
    class Cards {
      @Idempotent({ name: 'pay', key: () => 'order-1', fingerprint: false, onUnknown })
      async pay(user = '') {
        const card = await step('card', () => `card of ${user}`);
        await faults.shift()?.();
        return card;
      }
    }
    @Controller()
    class Orders {
      constructor(private readonly cards: Cards) {}

      @Post(':user')
      @Idempotent({ scope: (request) => request.params.user })
      pay(@Param('user') user: string) {
        return this.cards.pay(user);
      }

      @Post('hooks/early')
      @Idempotent()
      async early(@Res() response) {
        response.status(202).send();
        faults.push(await step('work', () => () => 0));
      }
    }
    const served = await serve('express', { controllers: [Orders], providers: [Cards] });
    const pay = (tenant: string) =>
      served.post(`/${tenant}`, {}, { 'x-tenant-id': tenant, 'idempotency-key': randomUUID() });
    return { ...served, faults, pay, cards: served.app.get(Cards) };
  }

  it("neither steps nor a resolved value go to another tenant's call", async () => {
    const { pay, faults, resilience } = await openShop('rerun');
    faults.push(rejecting(refused()), rejecting(connectionLost()));
    await pay('acme');
    expect((await pay('globex')).status).toBe(422);
    await pay('acme');
    await resilience.idempotency('pay').resolve({ key: 'order-1' }, 'receipt of acme');
    expect([(await pay('globex')).status, await (await pay('acme')).text()]).toEqual([
      422,
      'receipt of acme',
    ]);
  });

  it("erase finds a provider's steps by the route's scope, whoever has resumed them", async () => {
    const { cards, pay, faults, resilience } = await openShop('refuse');
    faults.push(rejecting(refused()), rejecting(refused()));
    await pay('acme');
    await failure(cards.pay());
    expect((await resilience.erase({ scope: 'acme' })).records).toBe(1);
    expect(await codeOf(cards.pay())).toBe('RECORD_UNREADABLE');
  });

  it('a handler that has answered may still take steps', async () => {
    const { post, faults } = await openShop('refuse');
    expect((await post('/hooks/early', {}, { 'idempotency-key': 'k' })).status).toBe(202);
    await until(() => faults.length === 1);
  });
});

describe('a sealed record', () => {
  it('does not open under another key of the store', async () => {
    const store = new MemoryIdempotencyStore();
    const complete = jest.spyOn(store, 'complete');
    const { order } = await shop(store, {
      module: { encryption: { keys: ` ${newKey()}, ${newKey()}` } },
    });
    await order('a');
    await order('b');
    const [[, ofA], [claimOfB]] = complete.mock.calls;
    await store.complete(claimOfB, ofA);
    expect(await codeOf(order('b'))).toBe('RECORD_UNREADABLE');
  });

  it('needs only the four methods of any store', async () => {
    const store = plainStore();
    const complete = jest.spyOn(store, 'complete');
    const { order, support } = await shop(store, {
      body: () => 'private',
      module: { encryption: { keys: [newKey()] } },
    });
    expect([await order(), await order()]).toEqual(['private', 'private']);
    expect(complete.mock.calls).toMatchObject([
      [{ label: undefined }, expect.stringMatching(/^\{"v":2,"sealed":"[\w+/=]+"\}$/)],
    ]);
    await expect(support.unknown()).rejects.toThrow('needs the methods inspect, find, overrule');
  });

  it.each([[[]], [[undefined]], [['too-short-secret']], [undefined]])(
    'has no keys %j, and prints none',
    async (keys) => {
      const { message } = await failure(boot({}, { idempotency: { encryption: { keys } } }));
      expect(message).toMatch('32 bytes in base64');
      expect(message).not.toMatch('too-short');
    },
  );
});

describe('unknown outcomes', () => {
  it('are counted until any instance has settled them', async () => {
    const store = new MemoryIdempotencyStore();
    const [first, other] = [await stuck(store), await shop(store)];
    jest.useFakeTimers({ doNotFake: ['performance'] });
    expect(logged(/checkout: the outcome of the key with id [\da-f]{64} is unknown/)).toHaveLength(
      1,
    );
    await other.support.resolve({ key: 'order-1' }, 1);
    expect(first.resilience.snapshot().idempotency).toEqual([{ policy: 'checkout', unknown: 1 }]);
    await advance();
    expect(first.resilience.snapshot().idempotency).toEqual([{ policy: 'checkout', unknown: 0 }]);
  });

  it('are kept apart by tenant', async () => {
    const { order, support, resilience } = await shop(new MemoryIdempotencyStore(), {
      body: rejecting(connectionLost()),
      previous: [],
    });
    await withTenant('acme', () => failure(order()));
    expect(await support.inspect({ key: 'order-1' })).toBeUndefined();
    expect(await support.inspect({ key: 'order-1', tenant: 'acme' })).toMatchObject({
      tenant: 'acme',
    });
    expect((await withTenant('acme', () => support.inspect({ key: 'order-1' })))?.state).toBe(
      'unknown',
    );
    expect(() => resilience.idempotency('chekout')).toThrow('The names in use are: checkout');
    await expect(support.resolve({ key: 'order-1', tenant: 'acme' }, () => 1)).rejects.toThrow(
      'cannot be stored',
    );
    await expect(resilience.erase({} as any)).rejects.toThrow('it takes { scope }');
  });
});
