// Takes docs/dashboard.png from the sample shop during an outage. It runs for two minutes, so that
// the charts have a past. Build first: npm run build && npx nest build
import 'reflect-metadata';
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { chromium } from 'playwright-core';
import { AppModule } from '../sample/dist/app.module.js';

const OUTAGE = [
  { seconds: 70, modes: {} },
  { seconds: 25, modes: { catalog: 'flaky' } },
  { seconds: 27, modes: { recommendations: 'hung' } },
];

const executablePath =
  process.env.CHROMIUM ?? execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim();

// A dashboard of its own on loopback, which needs none of the shop's credentials.
const dashboard = ResilienceDashboardModule.forRoot({
  path: 'screenshot',
  guard: { canActivate: () => true },
  actions: true,
});
const app = await NestFactory.create(
  { module: class Screenshot {}, imports: [AppModule, dashboard] },
  { logger: false, abortOnError: false, forceCloseConnections: true },
);
await app.listen(0, '127.0.0.1');
const url = await app.getUrl();

async function send(method, path, body) {
  const headers = body && { 'content-type': 'application/json' };
  const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
  await response.arrayBuffer();
}

const visits = [];
const visitors = setInterval(() => {
  if (Math.random() < 0.5) visits.push(send('GET', '/home'));
  if (Math.random() < 0.1) {
    const order = { orderId: `order-${visits.length}`, amount: 900, card: 'tok_visa' };
    visits.push(send('POST', '/checkout', order));
  }
}, 40);

const browser = await chromium.launch({
  executablePath,
  args: [
    '--disable-lcd-text',
    '--disable-quic',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
  ],
});
try {
  for (const { seconds, modes } of OUTAGE) {
    for (const [name, mode] of Object.entries(modes))
      await send('PUT', `/backends/${name}/${mode}`);
    await sleep(seconds * 1000);
  }
  const page = await browser.newPage({ viewport: { width: 1400, height: 800 } });
  await page.goto(`${url}/screenshot`);
  await page.getByText('breaker open').first().waitFor();
  const lastRow = await page.getByRole('region').nth(2).boundingBox();
  const clip = { x: 0, y: 0, width: 1400, height: lastRow.y + lastRow.height + 10 };
  await page.screenshot({ path: 'docs/dashboard.png', clip });
} finally {
  clearInterval(visitors);
  await browser.close();
  await Promise.allSettled(visits);
  await app.close();
}
