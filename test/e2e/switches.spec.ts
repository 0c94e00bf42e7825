import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import type { Browser } from 'playwright-core';
import { chromiumPath, launchChromium } from '../support/chromium.js';
import { afterTest } from '../support/cleanup.js';
import { describeWith } from '../support/requires.js';
import { openShop } from './shop-process.js';

jest.setTimeout(240_000);

describeWith(
  chromiumPath,
  'Chromium',
  'apt-get install chromium',
)('the switches page', () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser.close());

  async function openSwitches(password?: string) {
    const shop = await openShop(password ? { OPERATOR_PASSWORD: password } : {});
    const context = await browser.newContext({
      viewport: { width: 1000, height: 800 },
      httpCredentials: password ? { username: 'operator', password } : undefined,
    });
    afterTest(() => context.close());
    context.setDefaultTimeout(60_000);
    const page = await context.newPage();
    const errors: string[] = [];
    page.on('pageerror', (error) => errors.push(error.message));
    await page.goto(`${shop.url}/switches`);

    const row = (backend: string) => page.getByRole('group', { name: backend });
    async function flip(backend: string, mode: string) {
      await row(backend).getByRole('button', { name: mode }).click();
      await row(backend).getByRole('button', { name: mode, pressed: true }).waitFor();
    }
    return { shop, page, errors, row, flip };
  }

  it('opens and closes a breaker, and settles an order, by clicks alone', async () => {
    const { shop, page, errors, row, flip } = await openSwitches();
    await flip('recommendations', 'down');
    await flip('gateway', 'down');
    await page.getByRole('button', { name: 'Place an order' }).click();
    await page.getByText('202 Accepted').waitFor();
    await page.getByText(/X-Degraded: .*popular-titles/).waitFor();
    await row('recommendations').getByText('breaker open').waitFor();
    // Set SCREENSHOTS to a folder to look at what this test saw.
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: `${folder}/switches.png` });

    await flip('recommendations', 'healthy');
    await flip('gateway', 'healthy');
    await row('recommendations').getByText('breaker closed').waitFor();
    await page.getByText(/Settled:.*"status":"paid"/s).waitFor();
    expect(await shop.ledger()).toHaveLength(1);
    expect(errors).toEqual([]);

    shop.running.child.kill('SIGKILL');
    await page.getByRole('alert').getByText('The shop is not answering').waitFor();
  });

  it('works behind the password, and so does the dashboard that it links to', async () => {
    const { shop, page, flip } = await openSwitches('sesame');
    expect((await shop.set('catalog', 'down')).status).toBe(401);
    await flip('catalog', 'down');

    const [dashboard] = await Promise.all([
      page.context().waitForEvent('page'),
      page.getByRole('link', { name: 'dashboard' }).click(),
    ]);
    const card = dashboard.getByRole('region', { name: 'catalog', exact: true });
    await card.getByText('breaker open').first().waitFor();
  });
});
