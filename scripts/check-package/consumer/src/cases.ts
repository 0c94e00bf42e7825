import assert from 'node:assert/strict';
import type { AddressInfo, Server } from 'node:net';
import { ClientTCP, Transport } from '@nestjs/microservices';
import { BulkheadFullError, MemoryIdempotencyStore, ResilienceService } from 'nestjs-ballast';
import { idempotencyStoreContract, resilienceTestKit } from 'nestjs-ballast/testing';
import { firstValueFrom } from 'rxjs';
import { StockService } from './app.module.js';
import { PricesService } from './prices.service.js';
import { ShopController } from './shop.controller.js';
import { type Setup, type Shop, withShop } from './start.js';

export const cases: { name: string; run: () => Promise<void> }[] = [];

function shopCase(name: string, use: (shop: Shop) => Promise<void>, setup: Setup = {}): void {
  cases.push({ name, run: () => withShop(setup, use) });
}

function routeCase(name: string, use: (shop: Shop) => Promise<void>): void {
  for (const platform of ['Express', 'Fastify'] as const) {
    shopCase(`${name}, on ${platform}`, use, { platform });
  }
}

export function post(body: object, headers: Record<string, string> = {}): RequestInit {
  return {
    method: 'POST',
    headers: { 'Content-Type': 'application/json', ...headers },
    body: JSON.stringify(body),
  };
}

export async function assertAnswer(
  response: Response,
  status: number,
  body: RegExp,
): Promise<void> {
  assert.match(await response.text(), body);
  assert.equal(response.status, status);
}

export const tripRates = ({ app }: Shop) =>
  app.get(ResilienceService).circuitBreaker('rates').trip();

shopCase('a timeout aborts the signal', async ({ app }) => {
  const prices = app.get(PricesService);
  await assert.rejects(prices.slow(), { code: 'TIMEOUT' });
  assert.equal(prices.lastSignal?.aborted, true);
});

shopCase('an Observable is retried', async ({ app }) => {
  assert.equal(await firstValueFrom(app.get(PricesService).ticks()), 3);
});

shopCase('decorators work inside applyDecorators', async ({ app }) => {
  const prices = app.get(PricesService);
  await Promise.all([prices.alone(), assert.rejects(prices.alone(), BulkheadFullError)]);
});

shopCase('an injected fetch retries, and sends its deadline', async ({ app, stockRequests }) => {
  await assertAnswer(await app.get(StockService).fetch('/items/a'), 200, /^in stock$/);
  assert.equal(stockRequests.length, 3);
  assert.ok(Number(stockRequests[2]?.['x-request-timeout-ms']) > 0);
});

routeCase('an idempotent route is replayed', async ({ app, request }) => {
  const order = (amount: number) =>
    request('/orders', post({ amount }, { 'Idempotency-Key': 'k' }));
  await assertAnswer(await order(5), 201, /^{"id":1,"amount":5}$/);

  const replay = await order(5);
  await assertAnswer(replay, 201, /^{"id":1,"amount":5}$/);
  assert.equal(replay.headers.get('Idempotent-Replayed'), 'true');
  assert.equal(replay.headers.get('Location'), '/orders/1');

  await assertAnswer(await order(6), 422, /IDEMPOTENCY_KEY_REUSED/);
  assert.equal(app.get(ShopController).charges, 1);
});

routeCase('an injected failure is retried, then degrades', async ({ app, request }) => {
  const kit = resilienceTestKit(app).skipBackoff();
  const outage = kit.fail('PricesService.quote');
  const response = await request('/quote');
  await assertAnswer(response, 200, /list a/);
  assert.equal(response.headers.get('X-Degraded'), 'fallback');
  assert.equal(outage.hits, 3);

  kit.reset();
  await assertAnswer(await request('/quote'), 200, /live a/);
});

routeCase('@Degrade gets the execution context', async ({ request }) => {
  await assertAnswer(await request('/banner'), 200, /^{"skipped":"banner"}$/);
});

routeCase("a client's deadline shortens the route's", async ({ request }) => {
  const response = await request('/deadline', { headers: { 'X-Request-Timeout-Ms': '20000' } });
  const { remainingMs } = (await response.json()) as { remainingMs: number };
  assert.ok(remainingMs > 0 && remainingMs <= 20_000, `${remainingMs} ms were left`);
});

routeCase('an open breaker is a 503, and leaves terminus up', async (shop) => {
  tripRates(shop);
  const response = await shop.request('/rate');
  await assertAnswer(response, 503, /CIRCUIT_OPEN/);
  assert.ok(Number(response.headers.get('Retry-After')) > 0);
  await assertAnswer(await shop.request('/terminus'), 200, /"rates":{"state":"open"}/);
  await assertAnswer(await shop.request('/health/ready'), 200, /^{"status":"degraded"/);
});

routeCase('a critical probe fails readiness, and not liveness', async ({ app, request }) => {
  await assertAnswer(await request('/health/ready'), 200, /"stock":{"status":"up"}/);
  app.get(StockService).isReachable = false;
  await assertAnswer(await request('/health/ready'), 503, /"stock":{"status":"down"}/);
  await assertAnswer(await request('/health/live'), 200, /^{"status":"ok"/);
  await assertAnswer(await request('/health/startup'), 200, /^{"status":"ok"/);
});

routeCase('the dashboard is served', async ({ request }) => {
  await assertAnswer(await request('/resilience'), 200, /<script/);
  await assertAnswer(await request('/resilience/state'), 200, /PricesService\.quote/);
});

routeCase('closing waits for running work', async ({ app }) => {
  resilienceTestKit(app).delay('PricesService.quote', 200);
  let price: string | undefined;
  const quote = app.get(PricesService).quote('a');
  void quote.then((value) => (price = value));
  await app.close();
  assert.equal(price, 'live a');
});

shopCase('a TCP client gets the code of our error', async (shop) => {
  const options = { host: '127.0.0.1', port: 0 };
  const service = shop.app.connectMicroservice({ transport: Transport.TCP, options });
  await service.listen();
  const { port } = service.unwrap<Server>().address() as AddressInfo;
  const client = new ClientTCP({ ...options, port });
  try {
    assert.equal(await firstValueFrom(client.send('rate', {})), 1);
    tripRates(shop);
    await assert.rejects(firstValueFrom(client.send('rate', {})), { code: 'CIRCUIT_OPEN' });
  } finally {
    client.close();
  }
});

cases.push({
  name: 'the memory store keeps the contract',
  async run() {
    const rules = idempotencyStoreContract(() => new MemoryIdempotencyStore());
    assert.ok(rules.length > 0);
    await Promise.all(rules.map(({ run }) => run()));
  },
});
