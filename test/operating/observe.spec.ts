import { expect, it } from '@jest/globals';
import { RUNTIME } from '../../lib/nest/application/tokens.js';
import { policyHealth } from '../../lib/health/policy-health.js';
import { instance, useRedis } from '../distributed/support.js';
import { advance, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { after, down, protect, up } from '../support/protect.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis } from '../support/redis.js';

const observe = true;

it.each([
  ['bulkhead-rejected', 2, { bulkhead: { maxConcurrent: 2, maxQueue: 1, observe } }],
  ['rate-limited', 1, { outboundRateLimit: { limit: 2, interval: '1s', maxWait: '1s', observe } }],
  ['timeout', 5, { timeout: { attempt: 50, observe } }],
  ['timeout', 5, { timeout: { total: 50, observe } }],
])('reports %s %i times, and neither holds nor cuts a call', async (type, count, preset) => {
  const { start, events, app } = await protect(preset);
  const calls = Array.from({ length: 5 }, () => start(after(100, up)));
  await advance(99);
  expect(policyHealth(app.get(RUNTIME)).status).toBe('up');
  await advance(1);
  expect(calls.map(({ value }) => value)).toEqual(Array(5).fill('ok'));
  expect(events).toEqual(Array(count).fill(expect.objectContaining({ type, observed: true })));
  expect(logged(/observed only/)).toHaveLength(1);
});

it('a breaker opens and closes, refuses nothing and ends no retry', async () => {
  const circuitBreaker = { minimumCalls: 1, openDuration: 1000, critical: true, observe };
  const { send, runs, events, state, app, resilience } = await protect({
    circuitBreaker,
    retry: { attempts: 2, backoff: { delay: 0 } },
  });
  await send(down);
  expect([runs(), (await send(up)).value, state(), policyHealth(app.get(RUNTIME)).status]).toEqual([
    2,
    'ok',
    'open',
    'up',
  ]);
  expect(resilience.snapshot().circuitBreakers).toMatchObject([{ observed: true }]);
  await advance(1000);
  await send(up);
  const own = events.filter(({ type }) => type.startsWith('circuit'));
  expect(own.map(({ type, observed }) => observed && type.slice(8))).toEqual([
    'open',
    'rejected',
    'rejected',
    'half-open',
    'closed',
  ]);

  resilience.update('dep', { circuitBreaker: { observe: false } });
  await send(down);
  expect((await send(up)).error.code).toBe('CIRCUIT_OPEN');
});

describeRedis('in a fleet', () => {
  const redis = useRedis();

  it('a rate limit reports by the calls of all instances', async () => {
    const preset = { outboundRateLimit: { limit: 2, interval: '1h', distributed: true, observe } };
    const start = async () => instance(await connectRedis('ioredis', redis), preset);
    const [one, other] = [await start(), await start()];
    expect([await one.outcome(), await one.outcome(), await other.outcome()]).toEqual([
      'ok',
      'ok',
      'ok',
    ]);
    await until(() => one.count('rate-limited') + other.count('rate-limited') === 1);
  });
});
