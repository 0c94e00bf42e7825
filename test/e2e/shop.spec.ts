import { describe, expect, it, jest } from '@jest/globals';
import { until } from '../support/async.js';
import { openShop, spawnShop } from './shop-process.js';

jest.setTimeout(120_000);

const times = <T>(count: number, run: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, index) => run(index)));

describe('the home page', () => {
  it('replaces each row in its own way, and says so', async () => {
    const shop = await openShop();
    const healthy = await shop.send('/home');
    const { catalog } = healthy.body;
    expect(healthy).toMatchObject({ status: 200, degraded: null });
    expect(healthy.body).toEqual({ catalog, recommended: ['Kim'], recentlyViewed: ['Emma'] });
    expect(catalog).toHaveLength(3);

    await shop.set('recommendations', 'down');
    const popular = await shop.send('/home');
    expect(popular.body).toEqual({ ...healthy.body, recommended: ['Dracula', 'Emma'] });
    expect(popular.degraded).toBe('popular-titles');
    expect(popular.headers.get('cache-control')).toBe('no-store');

    await shop.set('recently-viewed', 'hung');
    await shop.set('catalog', 'down');
    const worst = await shop.send('/home');
    expect(worst.status).toBe(200);
    expect(worst.body).toEqual({ catalog, recommended: ['Dracula', 'Emma'] });
    expect(worst.degraded?.split(/, ?/).sort()).toEqual([
      'no-recently-viewed',
      'popular-titles',
      'stale-catalog',
    ]);
  });

  it('degrades when there is no copy of the catalog to serve', async () => {
    const shop = await openShop();
    await shop.set('catalog', 'down');
    expect(await shop.send('/home')).toMatchObject({
      status: 200,
      degraded: 'empty-shop',
      body: { catalog: [], notice: expect.any(String) },
    });
  });

  it('rides out a flaky and a slow backend', async () => {
    const shop = await openShop();
    await shop.set('recommendations', 'flaky');
    await shop.set('catalog', 'slow');
    for (let i = 0; i < 4; i++) expect((await shop.send('/home')).degraded).toBeNull();
    expect(await shop.requestsTo('recommendations')).toBeGreaterThanOrEqual(6);
  });

  it('shows a breaker opening and closing in a health check that stays 200', async () => {
    const shop = await openShop();
    expect((await shop.send('/health')).body.details.resilience.status).toBe('up');
    await shop.set('recommendations', 'down');
    await shop.send('/home');
    await shop.send('/home');
    expect(await shop.requestsTo('recommendations')).toBe(5);

    await shop.send('/home');
    expect(await shop.requestsTo('recommendations')).toBe(5);
    const health = await shop.send('/health');
    expect(health.status).toBe(200);
    expect(health.body.details.resilience).toMatchObject({
      status: 'degraded',
      circuitBreakers: { recommendations: { state: 'open' }, catalog: { state: 'closed' } },
    });

    await shop.set('recommendations', 'healthy');
    await until(async () => (await shop.breaker('recommendations')) === 'half-open');
    expect((await shop.send('/home')).degraded).toBeNull();
    expect(await shop.breaker('recommendations')).toBe('closed');
  });
});

describe('checkout', () => {
  it('charges once for concurrent and later duplicates', async () => {
    const shop = await openShop();
    await shop.set('gateway', 'slow');
    const answers = [...(await times(20, () => shop.checkOut('a'))), await shop.checkOut('a')];
    const paid = {
      orderId: 'a',
      amount: 900,
      status: 'paid',
      chargeId: 'ch_1',
      message: 'payment received',
    };
    for (const { status, body } of answers) expect([status, body]).toEqual([201, paid]);
    expect(await shop.order('a')).toEqual(paid);
    expect(await shop.ledger()).toEqual([{ id: 'ch_1', orderId: 'a', amount: 900, requests: 1 }]);
    expect((await shop.checkOut('b')).body.chargeId).toBe('ch_2');
  });

  it('charges once when the gateway fails after charging', async () => {
    const shop = await openShop();
    await shop.set('gateway', 'flaky');
    expect((await shop.checkOut('a')).status).toBe(201);
    expect(await shop.ledger()).toEqual([{ id: 'ch_1', orderId: 'a', amount: 900, requests: 2 }]);
  });

  it('settles with the charge that a hung gateway had made', async () => {
    const shop = await openShop();
    await shop.set('gateway', 'hung');
    for (const { status } of await times(3, () => shop.checkOut('a'))) expect(status).toBe(202);
    const [charge] = await shop.ledger();
    expect(charge).toMatchObject({ id: 'ch_1', orderId: 'a' });

    await shop.set('gateway', 'healthy');
    expect(await shop.settled('a')).toMatchObject({ status: 'paid', chargeId: 'ch_1' });
    const ledger = await shop.ledger();
    expect(ledger).toHaveLength(1);
    expect(ledger[0].requests).toBeGreaterThan(charge.requests);
  });

  it('takes a bounded number of orders in an outage, and settles each after it', async () => {
    const shop = await openShop({ MAX_PENDING_ORDERS: '3' });
    await shop.set('gateway', 'down');
    const pending = await shop.checkOut('a');
    expect(pending).toMatchObject({
      status: 202,
      degraded: 'payment-pending',
      body: { status: 'pending', message: 'payment pending' },
    });
    expect((await shop.send(pending.headers.get('location')!)).body).toEqual(pending.body);
    expect((await shop.checkOut('b', { card: 'tok_declined' })).status).toBe(202);
    expect((await shop.checkOut('c', { amount: 600 })).status).toBe(202);
    expect((await shop.checkOut('d')).status).toBe(503);
    expect((await shop.checkOut('a')).status).toBe(202);
    expect(await shop.ledger()).toEqual([]);

    await shop.set('gateway', 'healthy');
    expect((await shop.settled('a')).status).toBe('paid');
    expect((await shop.settled('b')).status).toBe('declined');
    expect((await shop.settled('c')).status).toBe('paid');
    expect((await shop.checkOut('b', { card: 'tok_declined' })).status).toBe(402);
    expect((await shop.send('/orders/d')).status).toBe(404);
    const charged = (await shop.ledger()).map(({ orderId, amount }) => `${orderId} ${amount}`);
    expect(charged.sort()).toEqual(['a 900', 'c 600']);
    expect((await shop.checkOut('d')).status).toBe(201);
  });

  it('finishes an order whose customer has hung up', async () => {
    const shop = await openShop();
    await shop.set('gateway', 'hung');
    const customer = new AbortController();
    const request = shop.send('/checkout', {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ orderId: 'a', amount: 900, card: 'tok_visa' }),
      signal: customer.signal,
    });
    await until(async () => (await shop.ledger()).length > 0);
    customer.abort();
    await expect(request).rejects.toMatchObject({ name: 'AbortError' });
    await shop.set('gateway', 'healthy');
    expect((await shop.settled('a')).chargeId).toBe('ch_1');
    expect(await shop.ledger()).toHaveLength(1);
  });

  it('answers 402 to declined cards, without a retry or an open breaker', async () => {
    const shop = await openShop();
    for (let i = 0; i < 12; i++) {
      expect(await shop.checkOut(`order-${i}`, { card: 'tok_declined' })).toMatchObject({
        status: 402,
        degraded: null,
        body: { status: 'declined' },
      });
    }
    expect(await shop.requestsTo('gateway')).toBe(12);
    expect(await shop.breaker('gateway')).toBe('closed');
    expect(await shop.ledger()).toEqual([]);
  });

  it('refuses another amount or card for a paid, running or pending order', async () => {
    const shop = await openShop();
    await shop.checkOut('paid');
    await shop.set('gateway', 'slow');
    const race = await times(2, (i) => shop.checkOut('running', { amount: 100 + i }));
    expect(race.map(({ status }) => status).sort()).toEqual([201, 422]);
    await shop.set('gateway', 'down');
    await shop.checkOut('pending');

    for (const orderId of ['paid', 'pending']) {
      expect((await shop.checkOut(orderId, { amount: 1 })).status).toBe(422);
      expect((await shop.checkOut(orderId, { card: 'tok_other' })).status).toBe(422);
    }
    await shop.set('gateway', 'healthy');
    await shop.settled('pending');
    const accepted = race.find(({ status }) => status === 201)!.body.amount;
    expect((await shop.ledger()).map(({ amount }) => amount)).toEqual([900, accepted, 900]);
  });

  it('names what is wrong with a body, and records nothing', async () => {
    const shop = await openShop();
    const bad = {
      amount: [undefined, null, 0, -1, 9.99, '900', 1e21],
      orderId: [undefined, '', 7, {}, 'a/b', 'a\r\nb', 'a\n', 'x'.repeat(65)],
      card: [undefined, '', ['tok_visa']],
    };
    for (const [field, values] of Object.entries(bad)) {
      for (const value of values) {
        const { status, body } = await shop.checkOut('a', { [field]: value });
        expect([status, body.message]).toEqual([400, [expect.stringContaining(`${field}: `)]]);
      }
    }
    for (const text of ['', '{', '[]', 'null']) expect((await shop.post(text)).status).toBe(400);
    const plain = await shop.post('a', 'text/plain');
    expect([plain.status, plain.body.message]).toEqual([400, [expect.stringContaining('JSON')]]);
    expect((await shop.send('/orders/a')).status).toBe(404);
    expect(await shop.requestsTo('gateway')).toBe(0);
  });

  it('takes no payment state from the client', async () => {
    const shop = await openShop();
    const forged = { card: 'tok_declined', payment: { status: 'paid' }, status: 'paid' };
    expect((await shop.checkOut('a', forged)).status).toBe(402);
  });
});

describe('the process', () => {
  it('starts on loopback with no warning, and ends on SIGTERM', async () => {
    const { url, running, checkOut } = await openShop({ HOST: '' });
    expect(new URL(url).hostname).toBe('127.0.0.1');
    await checkOut('a');
    running.child.kill('SIGTERM');
    await running.closed;
    expect(running.output).not.toMatch(/WARN|ERROR/);
  });

  it('lists the choices for an unknown backend or mode', async () => {
    const shop = await openShop();
    expect((await shop.set('constructor', 'down')).body.message).toContain('recently-viewed');
    expect((await shop.set('gateway', 'broken')).body.message).toContain('flaky');
    expect((await shop.set('Gateway', 'DOWN')).body).toEqual({ name: 'gateway', mode: 'down' });
  });

  it.each([
    [{ PORT: 'http' }, 'PORT must be a whole number'],
    [{ NODE_ENV: 'production' }, 'Set DATABASE_URL or REDIS_URL'],
    [{ NODE_ENV: 'production', REDIS_URL: 'redis://127.0.0.1:1' }, 'Set CATALOG_URL'],
    [{ GATEWAY_URL: 'http://127.0.0.1:1' }, 'Set CATALOG_URL'],
    [{ REDIS_URL: '127.0.0.1:1' }, 'REDIS_URL must begin with redis://'],
  ])('refuses to start with %j', async (env, cause) => {
    const shop = spawnShop(env);
    expect((await shop.closed)[0]).toBe(1);
    expect(shop.output).toContain(cause);
  });
});
