import { ResilienceService } from 'nestjs-ballast';
import { expect, it, vi } from 'vitest';
import { ShelvesService } from '../src/home/shelves.service.js';
import { openShop } from './open-shop.js';

const catalog = expect.arrayContaining([{ title: 'Kim', price: 600 }]);
const fullPage = { catalog, recommended: ['Kim'], recentlyViewed: ['Emma'] };

it('shows every row', async () => {
  const { send } = await openShop();
  expect(await send('/home')).toEqual({ status: 200, body: fullPage, degraded: null });
});

it('hides a passing failure with a retry', async () => {
  const { send, kit } = await openShop();
  const fault = kit.fail('catalog', { times: 2 });
  expect(await send('/home')).toEqual({ status: 200, body: fullPage, degraded: null });
  expect(fault.hits).toBe(2);
});

it.each([
  ['recommendations', 'popular-titles', { ...fullPage, recommended: ['Dracula', 'Emma'] }],
  ['recently-viewed', 'no-recently-viewed', { catalog, recommended: ['Kim'] }],
  ['catalog', 'stale-catalog', fullPage],
])('without %s, answers with %s', async (backend, degraded, body) => {
  const { send, kit } = await openShop();
  await send('/home');
  kit.fail(backend);
  expect(await send('/home')).toEqual({ status: 200, body, degraded });
});

it('shows a notice when it has no copy of the catalog', async () => {
  const { send, kit } = await openShop();
  kit.fail('catalog');
  const body = { catalog: [], notice: 'The shelves will be back shortly.' };
  expect(await send('/home')).toEqual({ status: 200, body, degraded: 'empty-shop' });
});

it('sheds visits beyond the bulkhead, and answers them at once', async () => {
  const { app, kit } = await openShop();
  const shelves = app.get(ShelvesService);
  vi.useFakeTimers();
  const outage = kit.hang('recommendations');

  // 50 run and 200 queue.
  const held = Array.from({ length: 250 }, () => shelves.recommended());
  expect(await shelves.recommended()).toEqual(['Dracula', 'Emma']);
  expect(outage.hits).toBe(50);

  await vi.advanceTimersByTimeAsync(3000);
  await Promise.all(held);
});

it('gives up on hung recommendations within 3 seconds', async () => {
  const { app, kit } = await openShop();
  vi.useFakeTimers();
  kit.hang('recommendations');

  const titles = app.get(ShelvesService).recommended();
  await vi.advanceTimersByTimeAsync(3000);
  expect(await titles).toEqual(['Dracula', 'Emma']);
});

it('leaves a failing backend alone for 5 seconds, then tries it again', async () => {
  const { app, kit } = await openShop();
  const shelves = app.get(ShelvesService);
  const breaker = app.get(ResilienceService).circuitBreaker('recommendations');
  vi.useFakeTimers();

  const outage = kit.fail('recommendations');
  for (let visit = 0; visit < 10; visit++) await shelves.recommended();
  expect([breaker.state, outage.hits]).toEqual(['open', 5]);

  outage.heal();
  await vi.advanceTimersByTimeAsync(5000);
  vi.useRealTimers();
  expect(await shelves.recommended()).toEqual(['Kim']);
  expect(breaker.state).toBe('closed');
});
