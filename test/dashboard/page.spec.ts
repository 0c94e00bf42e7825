import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { UnauthorizedException } from '@nestjs/common';
import { Bulkhead, Coalesce, OutboundRateLimit } from 'nestjs-ballast';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { platforms, serve } from '../support/app.js';
import { deferred, delay, until } from '../support/async.js';
import { chromiumPath, launchChromium } from '../support/chromium.js';
import { afterTest } from '../support/cleanup.js';
import { describeWith } from '../support/requires.js';
import { anyone, fail, presets, serveDashboard, times } from './fixtures.js';

// A browser on a busy machine is slow.
jest.setTimeout(120_000);

const manyPresets = Object.fromEntries(
  Array.from({ length: 200 }, (_, index) => [
    `service-${index}`,
    { timeout: '20s', retry: 2, circuitBreaker: true, bulkhead: 50 },
  ]),
);

const card = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
const button = (page: Page, name: string) => page.getByRole('button', { name, exact: true });
const names = (page: Page) => page.locator('.name').allTextContents();
const overflows = (page: Page) =>
  page.evaluate('document.documentElement.scrollWidth > document.documentElement.clientWidth');

/** Set SCREENSHOTS to a folder to look at what these tests saw. */
async function keep(page: Page, name: string) {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: `${folder}/${name}.png` });
}

describeWith(
  chromiumPath,
  'Chromium',
  'apt-get install chromium',
)('the dashboard page', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser.close());

  /** `problems` gathers script errors, policy violations and requests to anywhere else. */
  async function open(url: string, options?: BrowserContextOptions) {
    const context = await browser.newContext({
      viewport: { width: 1280, height: 900 },
      ...options,
    });
    afterTest(() => context.close());
    const page = await context.newPage();
    const problems: string[] = [];
    page.on('pageerror', (error) => problems.push(error.message));
    page.on('console', (line) => line.type() === 'error' && problems.push(line.text()));
    page.on('request', (request) => {
      if (!request.url().startsWith(url.split('?')[0]!)) problems.push(request.url());
    });
    await page.goto(url);
    await page.getByText('Live', { exact: true }).waitFor();
    return { page, problems };
  }

  it.each(platforms)('trips and resets by keyboard, under a prefix on %s', async (platform) => {
    const guard = {
      canActivate: (context) => context.switchToHttp().getRequest().query.token === 'sesame',
    };
    const { url, resilience } = await serveDashboard(
      platform,
      { guard, actions: true },
      { prepare: (app) => app.setGlobalPrefix('api') },
    );
    const breaker = resilience.circuitBreaker('payments');
    const { page, problems } = await open(`${url}/api/resilience?token=sesame`);

    await button(page, 'Trip payments').press('Enter');
    await page.getByRole('dialog', { name: 'Trip the breaker “payments”?' }).waitFor();
    await keep(page, 'confirm');
    await page.keyboard.press('Enter');
    await page.getByRole('dialog').waitFor({ state: 'hidden' });
    expect(breaker.state).toBe('closed');

    for (const key of ['Enter', 'Tab', 'Enter']) await page.keyboard.press(key);
    await page.getByText('tripped by hand, until reset').waitFor();
    expect(breaker.state).toBe('open');
    expect((await names(page))[0]).toBe('payments');

    // The row has moved to the top, and the focus with it.
    for (const key of ['Tab', 'Enter', 'Tab', 'Enter']) await page.keyboard.press(key);
    await card(page, 'payments').getByText('closed', { exact: true }).waitFor();
    expect(breaker.state).toBe('closed');
    expect(await page.locator(':focus').getAttribute('aria-label')).toBe('Reset payments');
    expect(problems).toEqual([]);
  });

  it('shows rate limits, shared runs and several bulkheads', async () => {
    const partitionBy = (tenant: string) => tenant;
    class Maps {
      @Coalesce({ key: partitionBy })
      @OutboundRateLimit({ name: 'maps', limit: 4, interval: '1h' })
      @Bulkhead({ name: 'tenants', partitionBy, maxConcurrent: () => 2 })
      @Bulkhead({ name: 'maps', maxConcurrent: 8 })
      async locate(_tenant: string, work: Promise<void>) {
        await work;
      }
    }
    const imports = [ResilienceDashboardModule.forRoot({ guard: anyone })];
    const { app, url } = await serve('express', { imports, providers: [Maps] });
    const work = deferred();
    afterTest(() => work.resolve());
    for (const tenant of ['acme', 'acme', 'globex'])
      void app.get(Maps).locate(tenant, work.promise);
    const { page, problems } = await open(`${url}/resilience`);
    await keep(page, 'limits');

    expect(await page.locator('.pipeline summary').allTextContents()).toEqual([
      'Coalesce',
      'Rate limit 4 per 60 min',
      'Bulkhead by partition',
      'Bulkhead 8',
    ]);
    expect((await page.locator('.policy .story').allTextContents()).sort()).toEqual([
      '1 of 2 in use · tenants',
      '1 of 2 in use · tenants',
      '2 of 4 used',
      '2 of 8 in use',
      '3 waiting for 2 running · Maps.locate',
    ]);
    expect(problems).toEqual([]);
  });

  it('shows pipelines, latency and misfits, and then an outage as it happens', async () => {
    const { url, backends } = await serveDashboard('express');
    await times(120, (index) => backends.charge(() => delay(index)));
    await backends.sync('acme');
    const { page, problems } = await open(`${url}/resilience/`);
    const charge = page.locator('.method', { hasText: 'Backends.charge' });

    expect(await charge.locator('summary').allTextContents()).toEqual([
      'Fallback pay-later',
      'Total 60 s',
      'Retry ×2',
      'Breaker 50%',
      'Bulkhead 200',
      'Timeout 20 s',
    ]);
    expect(await charge.locator('.latency').textContent()).toMatch(
      /^p50 [\d.]+ m?s p99 [\d.]+ m?s timeout 20 s Suggested attempt timeout [\d.]+ m?s/,
    );
    expect(await card(page, 'Backends.search').textContent()).toContain(
      'All attempts with their waits need 60 s, but the total is 30 s.',
    );
    expect(await page.locator('[data-action]').count()).toBe(0);
    await keep(page, 'normal');

    const gate = deferred();
    afterTest(gate.resolve);
    void times(3, () => backends.store(() => gate.promise));
    await times(150, () => backends.charge(fail));
    await times(20, () => backends.sync('acme'));
    const traffic = setInterval(
      () => void Promise.all([backends.charge(), backends.sync('acme')]),
      100,
    );
    afterTest(() => clearInterval(traffic));
    await times(1, () => backends.sync('globex', fail));
    await page.getByText('1 of 2 breakers not closed').waitFor();
    expect(await names(page)).toEqual(['payments', 'archive', 'tenants', 'Backends.search']);
    expect(await card(page, 'payments').textContent()).toMatch(
      /breaker open.*too many failures · probe in \d+ min.*Degraded now: \d+% .* pay-later/s,
    );
    expect(await charge.getByRole('img').textContent()).toMatch(/120 ok.*\d{3} degraded/);
    expect(await card(page, 'archive').textContent()).toContain('2 of 2 in use · 1 queued · full');
    expect(await page.title()).toBe('1 failing · Resilience');
    await keep(page, 'outage');

    const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
    const light = await background();
    await page.emulateMedia({ colorScheme: 'dark' });
    expect(await background()).not.toBe(light);
    await keep(page, 'outage-dark');
    await page.setViewportSize({ width: 360, height: 900 });
    expect(await overflows(page)).toBe(false);
    await keep(page, 'narrow');
    expect(problems).toEqual([]);
  });

  it('folds 200 policies, filters them, and keeps focus and scroll as they change', async () => {
    const module = { presets: { ...presets, ...manyPresets } };
    const { url, resilience, backends } = await serveDashboard('fastify', {}, { module });
    await times(3000, (index) => resilience.preset(`service-${index % 170}`).execute(() => 1));
    await times(50, (index) => backends.sync(`shop-${index}`));
    resilience.circuitBreaker('service-150').trip();
    const { page, problems } = await open(`${url}/resilience`);
    expect(await names(page)).toHaveLength(204);
    expect(await page.locator('.method h3').allTextContents()).toEqual(['service-150']);
    await keep(page, 'many');

    const row = card(page, 'service-100').getByRole('button');
    await row.press('Enter');
    await card(page, 'service-100').getByText('Retry ×2').waitFor();
    const before = (await row.boundingBox())!.y;
    resilience.circuitBreaker('service-199').trip();
    await button(page, '2 failing').waitFor();
    expect(Math.abs((await row.boundingBox())!.y - before)).toBeLessThan(2);
    expect(await page.locator(':focus').getAttribute('data-fold')).toBe('service-100');
    expect(await row.getAttribute('aria-expanded')).toBe('true');

    resilience.circuitBreaker('service-199').reset();
    await button(page, '1 failing').waitFor();
    expect(Math.abs((await row.boundingBox())!.y - before)).toBeLessThan(2);
    expect(await page.locator(':focus').getAttribute('data-fold')).toBe('service-100');

    await page.keyboard.type('/SERVICE-42');
    expect(await names(page)).toEqual(['service-42']);
    await page.getByRole('searchbox').fill('failing');
    expect(await names(page)).toEqual(['service-150']);
    await page.getByRole('searchbox').fill('shop-49');
    await card(page, 'tenants').getByText('1 of 50 partitions').waitFor();
    await page.getByRole('searchbox').fill('zebra');
    await page.getByText('Nothing matches “zebra”').waitFor();
    expect(problems).toEqual([]);
  });

  it('keeps names and partitions as text', async () => {
    const name = `</script><img src=x onerror="document.title='run'">`;
    const partition = `"><b id="made">${'W'.repeat(150)}</b>&amp;#?`;
    const module = { presets: { ...presets, [name]: { timeout: '1s', circuitBreaker: true } } };
    const served = await serveDashboard('express', { actions: true }, { module });
    await served.backends.sync(partition);
    const viewport = { width: 360, height: 900 };
    const { page, problems } = await open(`${served.url}/resilience`, { viewport });

    expect(await names(page)).toContain(name);
    await button(page, `Trip tenants ${partition}`).click();
    expect(await page.getByRole('dialog').textContent()).toContain(partition);
    await button(page, 'Trip').click();
    await until(() => served.resilience.circuitBreaker('tenants', partition).state === 'open');
    expect(await page.locator('img, #made').count()).toBe(0);
    expect(await overflows(page)).toBe(false);
    expect(problems).toEqual([]);
  });

  it('draws learnt settings, and kinds of link that it does not know', async () => {
    const { url, state } = await serveDashboard('express');
    const { page, problems } = await open(`${url}/resilience`);
    const json: any = await state();
    json.dependencies[0].methods[0].pipeline = Object.entries({
      loadShedder: { level: null, tiers: [1, 2] },
      hedge: { delay: { percentile: 95 } },
      outboundRateLimit: { limit: 100, interval: 1000 },
      bulkhead: { maxConcurrent: { min: 2, max: 50 } },
      attemptTimeout: { limit: { percentile: 99, min: 50, max: 2000 } },
    }).map(([kind, settings]) => ({ kind, name: kind, settings }));
    await page.route('**/state*', (route) => route.fulfill({ json }));
    await page.getByText('Load shedder').waitFor();
    expect(await page.locator('.pipeline').first().locator('summary').allTextContents()).toEqual([
      'Load shedder',
      'Hedge p95',
      'Rate limit 100 per 1 s',
      'Bulkhead 2 to 50',
      'Timeout 50 ms to 2 s',
    ]);
    expect(problems).toEqual([]);
  });

  it('says when there is nothing to show', async () => {
    const imports = [ResilienceDashboardModule.forRoot({ guard: anyone })];
    const { url } = await serve('express', { imports });
    const { page } = await open(`${url}/resilience`);
    expect(await page.getByRole('main').textContent()).toContain('No policies yet');
    await keep(page, 'empty');
  });

  it('says when access ends or the application goes, and recovers by itself', async () => {
    let signedIn = true;
    const guard = { canActivate: () => signedIn || Promise.reject(new UnauthorizedException()) };
    const { url, app, backends } = await serveDashboard('express', { guard, actions: true });
    await times(20, () => backends.charge());
    const { page } = await open(`${url}/resilience`);

    signedIn = false;
    await page.getByText('Access is refused').waitFor();
    await button(page, 'Trip payments').click();
    await button(page, 'Trip').click();
    await page.getByText('Refused: Unauthorized').waitFor();
    await page.keyboard.press('Escape');
    signedIn = true;
    await page.getByText('Live', { exact: true }).waitFor();
    expect(await page.getByRole('alert').count()).toBe(0);

    await app.close();
    await page.getByText(/does not answer\. What you see is from \d/).waitFor();
    expect(await page.getByRole('status').textContent()).toBe('Disconnected');
    expect(await names(page)).toContain('payments');
    await keep(page, 'disconnected');
  });

  it('refuses an action from another origin’s page, which CORS would allow', async () => {
    const { url, resilience } = await serveDashboard(
      'express',
      { actions: true },
      { prepare: (app) => app.enableCors({ origin: true, credentials: true }) },
    );
    const other = await serve('fastify', {});
    const page = await browser.newPage();
    afterTest(() => page.close());
    await page.goto(other.url);
    const status = await page.evaluate(async (target) => {
      const response = await fetch(target, {
        method: 'POST',
        headers: { 'X-Requested-With': 'x' },
      });
      return response.status;
    }, `${url}/resilience/trip?breaker=payments`);
    expect(status).toBe(403);
    expect(resilience.circuitBreaker('payments').state).toBe('closed');
  });
});
