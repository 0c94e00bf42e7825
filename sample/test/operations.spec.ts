import { describe, expect, it, vi } from 'vitest';
import { config } from '../src/config.js';
import { openShop } from './open-shop.js';

it('stays ready and live in an outage, and counts what was degraded', async () => {
  const { send, kit } = await openShop();
  kit.fail('recommendations');
  await send('/home');
  await send('/home');

  expect(await send('/health/ready')).toMatchObject({ status: 200, body: { status: 'degraded' } });
  expect(await send('/health/live')).toMatchObject({ status: 200, body: { status: 'ok' } });
  expect((await send('/metrics')).body).toMatch(
    /^resilience_calls_total\{method="ShelvesService.recommended",outcome="degraded".*\} 2$/m,
  );
});

describe.each([
  ['GET', '/resilience'],
  ['GET', '/metrics'],
  ['GET', '/switches'],
  ['PUT', '/backends/catalog/down'],
])('%s %s', (method, path) => {
  async function openPage() {
    const { send } = await openShop();
    return async (headers = {}) => (await send(path, { method, headers })).status;
  }

  it('is open without a password only to this machine, outside production', async () => {
    const status = await openPage();
    expect(await status()).toBe(200);
    expect(await status({ 'x-forwarded-for': '192.0.2.1' })).toBe(403);
    vi.spyOn(config, 'production', 'get').mockReturnValue(true);
    expect(await status()).toBe(403);
  });

  it('needs the password once there is one', async () => {
    const status = await openPage();
    vi.spyOn(config, 'operatorPassword', 'get').mockReturnValue('sesame');
    expect(await status()).toBe(401);
    expect(await status({ authorization: `Basic ${btoa('operator:wrong')}` })).toBe(401);
    expect(await status({ authorization: `Basic ${btoa('operator:sesame')}` })).toBe(200);
  });
});
