import { once } from 'node:events';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { CircuitBreaker } from 'nestjs-ballast';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { platforms, serve } from '../support/app.js';
import { deferred, delay, until } from '../support/async.js';
import { chromiumPath, launchChromium } from '../support/chromium.js';
import { afterTest } from '../support/cleanup.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { describeWith } from '../support/requires.js';
import { anyone, Backends, presets, serveDashboard, times } from './fixtures.js';

jest.setTimeout(120_000);

const card = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
const button = (page: Page, name: string) => page.getByRole('button', { name, exact: true });
const shows = (page: Page, name: string, text: RegExp) =>
  card(page, name).filter({ hasText: text }).waitFor();
const refuse = () =>
  Promise.reject(Object.assign(new Error('the secret'), { code: 'ECONNREFUSED' }));

/** Serves `target` below `/ops`, as an ingress would. */
async function proxyTo(target: string) {
  const proxy = createServer((incoming, outgoing) => {
    const { method, headers, url = '' } = incoming;
    if (!url.startsWith('/ops/')) return void outgoing.writeHead(404).end();
    const forward = request(target + url.slice(4), { method, headers }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode!, answer.headers)),
    );
    incoming.pipe(forward.on('error', () => outgoing.destroy()));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  afterTest(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/ops`;
}

describeWith(
  chromiumPath,
  'Chromium',
  'apt-get install chromium',
)('an operator', () => {
  let browser: Browser;
  beforeAll(async () => void (browser = await launchChromium()));
  afterAll(() => browser.close());

  async function open(url: string, options?: BrowserContextOptions) {
    const context = await browser.newContext({
      viewport: { width: 1280, height: 900 },
      ...options,
    });
    afterTest(() => context.close());
    const page = await context.newPage();
    await page.goto(`${url}/resilience`);
    await page.getByText('Live', { exact: true }).waitFor();
    return page;
  }

  it.each(platforms)('sees why it fails, and where, on %s', async (platform) => {
    @Controller('orders')
    class Orders {
      constructor(private readonly backends: Backends) {}

      @Get(':id')
      find() {
        return this.backends.charge(refuse);
      }

      @CircuitBreaker({ name: 'trial', minimumCalls: 1, observe: true })
      async trial() {
        return refuse();
      }
    }
    const imports = [ResilienceDashboardModule.forRoot({ guard: anyone })];
    const { url, get, app } = await serve(
      platform,
      { imports, controllers: [Orders], providers: [Backends] },
      { presets },
    );
    for (let n = 0; n < 8; n++) await get(`/orders/customer-${n}`);
    for (let n = 0; n < 3; n++) await times(1, () => app.get(Orders).trial());
    const page = await open(url);
    const text = await card(page, 'payments').locator('.cause').textContent();
    expect(text).toMatch(
      /Trouble began .*ECONNREFUSED in 100% of 10 attempts.*the fallback “pay-later”.*GET \/orders\/:id .*opened: 100% of 10 calls failed/,
    );
    expect(await card(page, 'trial').textContent()).toMatch(/2 refused by the breaker.*observing/s);
    expect(await page.locator('body').textContent()).not.toMatch(/the secret|customer-/);
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/why.png` });
  });

  it.each(platforms)('applies a timeout and undoes it, behind a proxy on %s', async (platform) => {
    const { url, backends, resilience } = await serveDashboard(platform, { actions: true });
    await times(120, () => backends.refund());
    const page = await open(await proxyTo(url));
    await button(page, 'Apply to Backends.refund').click();
    await button(page, 'Apply').click();
    await shows(page, 'payments', /Overridden live, as “Backends.refund”/);
    expect(resilience.changes()).toMatchObject([{ target: 'Backends.refund' }]);
    await button(page, 'Undo Backends.refund').click();
    await button(page, 'Undo').click();
    await shows(page, 'payments', /was undone/);
    expect(resilience.changes()).toEqual([]);
  });

  it('cannot change a timeout without actions, from another origin or to nonsense', async () => {
    const route = 'apply?target=Backends.refund&attempt=';
    const [readOnly, { act }] = [
      await serveDashboard('express'),
      await serveDashboard('express', { actions: true }),
    ];
    const foreign = { 'x-requested-with': 'test', 'sec-fetch-site': 'cross-site' };
    const answers = [
      await readOnly.act(`${route}1s`),
      await act(`${route}1s`, foreign),
      await act('undo?target=*', {}),
      await act(`${route}soon`),
    ];
    expect(answers.map(({ status }) => status)).toEqual([403, 403, 403, 400]);
  });

  it('sends one request for a double click, whose late answer leaves the next dialog alone', async () => {
    const page = await open((await serveDashboard('express', { actions: true })).url);
    const [gate, sent] = [deferred(), jest.fn()];
    await page.route('**/trip*', (route) => (sent(), gate.promise.then(() => route.continue())));
    await button(page, 'Trip payments').click();
    await button(page, 'Trip').dblclick();
    await button(page, 'Sending…').waitFor();
    await button(page, 'Cancel').click();
    await button(page, 'Trip payments').click();
    gate.resolve();
    await page.getByText('tripped by hand, until reset').waitFor();
    expect([sent.mock.calls.length, await page.getByRole('dialog').isVisible()]).toEqual([1, true]);
  });

  it('keeps a card in view when it fails, and the filter through a reload', async () => {
    const many = Object.fromEntries(
      Array.from({ length: 60 }, (_, n) => [`service-${n}`, { circuitBreaker: true }]),
    );
    const { url, resilience } = await serveDashboard(
      'express',
      {},
      { module: { presets: { ...presets, ...many } } },
    );
    const page = await open(url);
    await card(page, 'service-50').scrollIntoViewIfNeeded();
    resilience.circuitBreaker('service-50').trip();
    await button(page, '1 failing').waitFor();
    const { y } = (await card(page, 'service-50').boundingBox())!;
    expect(y > 0 && y < 900).toBe(true);
    for (const filter of ['fail', 'open']) {
      await page.getByRole('searchbox').fill(filter);
      await page.reload();
      await card(page, 'service-50').waitFor();
      expect(await page.locator('.name').allTextContents()).toEqual(['service-50']);
    }
  });

  it("reads a stage's settings by keyboard, and hits the buttons on a phone", async () => {
    const { url } = await serveDashboard('express', { actions: true });
    const page = await open(url, { viewport: { width: 375, height: 700 }, hasTouch: true });
    await card(page, 'archive').locator('summary').first().press('Enter');
    await delay(2500);
    expect(
      await card(page, 'archive')
        .getByText(/maxQueue: 1/)
        .isVisible(),
    ).toBe(true);
    expect((await button(page, 'Trip payments').boundingBox())!.height).toBeGreaterThanOrEqual(44);
  });

  describeRedis('of a fleet', () => {
    it('trips a breaker and applies a timeout on every instance', async () => {
      const redis = await startRedis();
      afterTest(() => redis.stop());
      const start = async () => {
        const distributedState = new RedisDistributedState(await connectRedis('ioredis', redis), {
          timeout: '5s',
        });
        const payments = { ...presets.payments, circuitBreaker: { distributed: true } };
        return serveDashboard(
          'fastify',
          { actions: true },
          { module: { presets: { payments }, distributedState } },
        );
      };
      const [one, other] = [await start(), await start()];
      await times(120, () => one.backends.refund());
      const [page, otherPage] = [await open(one.url), await open(other.url)];
      await button(page, 'Apply to Backends.refund').click();
      await button(page, 'Apply').click();
      await button(page, 'Trip payments').click();
      await button(page, 'Trip').click();
      await shows(otherPage, 'payments', /tripped by hand.*Overridden live for another 24 h/s);
      await button(otherPage, 'Undo Backends.refund').click();
      await button(otherPage, 'Undo').click();
      await until(() => one.resilience.changes().length === 0);
    });
  });
});
