import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

const MAIN = fileURLToPath(new URL('../../sample/dist/main.js', import.meta.url));

export function spawnShop(env: Record<string, string> = {}) {
  if (!existsSync(MAIN)) throw new Error('Build the shop first: npm run build && npx nest build');
  const child = spawn(process.execPath, [MAIN], { env: { PORT: '0', NO_COLOR: '1', ...env } });
  const shop = { child, output: '', closed: once(child, 'close') };
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => (shop.output += chunk));
  }
  afterTest(() => {
    child.kill('SIGKILL');
    return shop.closed;
  });
  return shop;
}

/** The built shop, in a process of its own on a free port, until the test ends. */
export async function openShop(env: Record<string, string> = {}) {
  const running = spawnShop(env);
  const printedUrl = () => /open at (http:\/\/[\w.:]+)/.exec(running.output)?.[1];
  await until(() => printedUrl() ?? running.child.exitCode !== null, 60_000);
  const url = printedUrl();
  if (!url) throw new Error(`The shop did not start:\n${running.output}`);

  const send = async (path: string, init?: RequestInit) => {
    const response = await fetch(url + path, init);
    const { status, headers } = response;
    const body: any = await response.json();
    return { status, headers, body, degraded: headers.get('x-degraded') };
  };
  const post = (body: string, type = 'application/json') =>
    send('/checkout', { method: 'POST', headers: { 'content-type': type }, body });
  const order = async (orderId: string) => (await send(`/orders/${orderId}`)).body;

  return {
    running,
    url,
    send,
    post,
    order,
    set: (backend: string, mode: string) => send(`/backends/${backend}/${mode}`, { method: 'PUT' }),
    checkOut: (orderId: string, changes = {}) =>
      post(JSON.stringify({ orderId, amount: 900, card: 'tok_visa', ...changes })),
    ledger: async () => (await send('/backends/gateway/charges')).body,
    requestsTo: async (backend: string) =>
      (await send('/backends')).body.find(({ name }) => name === backend).requests,
    breaker: async (name: string) =>
      (await send('/health')).body.details.resilience.circuitBreakers[name].state,
    /** It may have to outwait the 30 s lease of an instance that died. */
    settled: async (orderId: string) => {
      await until(async () => (await order(orderId)).status !== 'pending', 90_000);
      return order(orderId);
    },
  };
}

/** A shop that is run only for its fake backends, and the variables that point another at them. */
export async function openBackends() {
  const host = await openShop();
  const backends: { name: string; url: string }[] = (await host.send('/backends')).body;
  const variable = (name: string) => `${name.replace('-', '_').toUpperCase()}_URL`;
  const env = Object.fromEntries(backends.map(({ name, url }) => [variable(name), url]));
  return { env, set: host.set, ledger: host.ledger };
}
