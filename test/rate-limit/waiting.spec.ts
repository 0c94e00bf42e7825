import { expect, it, jest } from '@jest/globals';
import { protect, up } from '../support/protect.js';
import { advance } from '../support/async.js';

const onePerSecond = { limit: 1, interval: '1s' };

it('admits a wait of exactly maxWait', async () => {
  const { send } = await protect({ outboundRateLimit: { ...onePerSecond, maxWait: '1s' } });
  const second = await send(up, 2);
  await advance(1000);
  expect(second.value).toBe('ok');
});

it('refuses at once a turn that would come just at the deadline', async () => {
  const { send } = await protect({
    timeout: { total: '1s' },
    outboundRateLimit: { ...onePerSecond, maxWait: '1m' },
  });
  expect((await send(up, 2)).error.code).toBe('RATE_LIMITED');
});

it('counts whole rounds of the waiters ahead', async () => {
  const { send } = await protect({ outboundRateLimit: { limit: 2, interval: 100, maxWait: 200 } });
  expect((await send(up, 6)).state).toBe('pending');
  expect((await send(up)).error.retryAfterMs).toBe(300);
});

it('sleeps until the next turn, and keeps no timer for a queue that all have left', async () => {
  const { send, execute } = await protect({
    outboundRateLimit: { ...onePerSecond, maxWait: '1m' },
  });
  await send(up);
  const caller = new AbortController();
  execute(up, caller.signal);
  const timers = jest.spyOn(globalThis, 'setTimeout');
  await advance(900);
  expect(timers).not.toHaveBeenCalled();
  timers.mockRestore();
  caller.abort();
  await advance();
  expect(jest.getTimerCount()).toBe(0);
});

it('drops a partition whose turns have lapsed before one that is spent', async () => {
  const partitionBy = (_work, tenant) => tenant;
  const { send } = await protect({
    outboundRateLimit: { ...onePerSecond, partitionBy, maxPartitions: 2 },
  });
  await send(up, 1, 'lapsed');
  await advance(600);
  await send(up, 1, 'spent');
  await send(up, 1, 'lapsed');
  await advance(600);
  await send(up, 1, 'new');
  expect((await send(up, 1, 'spent')).error.code).toBe('RATE_LIMITED');
});
