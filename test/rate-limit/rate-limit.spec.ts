import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { OutboundRateLimitPolicy, RateLimitedError } from 'nestjs-ballast';
import { down, protect, up } from '../support/protect.js';
import { advance, seededRandom } from '../support/async.js';

const onePerSecond = { limit: 1, interval: '1s', maxWait: '1m' };

describe('an outbound rate limit', () => {
  it('refuses what is over the limit, and says when to come back', async () => {
    const { send, runs, events } = await protect({
      outboundRateLimit: { limit: '2', interval: '1 second' },
    });
    await send(up);
    await advance(400);
    const { error } = await send(up, 2);
    expect(error).toBeInstanceOf(RateLimitedError);
    expect(error).toMatchObject({ code: 'RATE_LIMITED', retryAfterMs: 600, status: 503 });
    expect(events).toEqual([{ type: 'rate-limited', policy: 'dep', method: 'Client.call' }]);
    await advance(600);
    await send(up, 2);
    expect(runs()).toBe(3);
  });

  it('counts every attempt of a retry', async () => {
    const { start, runs } = await protect({
      retry: { attempts: 5, backoff: () => 1 },
      outboundRateLimit: { limit: 3, interval: '30 days' },
    });
    const call = start(down);
    await advance(100);
    expect([runs(), call.state]).toEqual([3, 'rejected']);
  });

  it('spends nothing on calls that the breaker refuses', async () => {
    const { send, resilience } = await protect({
      circuitBreaker: true,
      outboundRateLimit: { limit: 1, interval: '1s' },
    });
    resilience.circuitBreaker('dep').trip();
    await send(up, 3);
    resilience.circuitBreaker('dep').reset();
    expect((await send(up)).value).toBe('ok');
  });

  it.each([1, 2, 3])('keeps order, maxWait and every stretch under load %i', async (seed) => {
    const { start } = await protect({
      outboundRateLimit: { limit: 5, interval: 100, maxWait: 250 },
    });
    const random = seededRandom(seed);
    const starts: { n: number; at: number; waited: number }[] = [];
    for (let n = 0; n < 400; n++) {
      const asked = performance.now();
      start(() => starts.push({ n, at: performance.now(), waited: performance.now() - asked }));
      await advance(Math.floor(random() ** 4 * 60));
    }
    await advance(250);
    expect(starts.length).toBeGreaterThan(150);
    expect(starts.length).toBeLessThan(400);
    expect(starts).toEqual([...starts].sort((a, b) => a.n - b.n));
    expect(starts.filter(({ waited }) => waited > 250)).toEqual([]);
    expect(starts.slice(5).filter(({ at }, n) => at - starts[n]!.at < 100)).toEqual([]);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('refuses at once a wait that would pass the deadline', async () => {
    const { send } = await protect({ outboundRateLimit: onePerSecond, timeout: { total: 1500 } });
    const second = await send(up, 2);
    expect((await send(up)).error.code).toBe('RATE_LIMITED');
    await advance(1000);
    expect(second.value).toBe('ok');
  });

  it("gives a cancelled waiter's turn to the next", async () => {
    const { execute, send } = await protect({ outboundRateLimit: onePerSecond });
    const caller = new AbortController();
    const work = jest.fn();
    await send(up);
    const left = execute(work, caller.signal);
    const next = execute(up);
    caller.abort();
    await advance();
    expect(left.error.name).toBe('AbortError');
    await advance(1000);
    expect(next.value).toBe('ok');
    expect(work).not.toHaveBeenCalled();
  });

  it("runs each waiter in its own caller's context", async () => {
    const { start } = await protect({ outboundRateLimit: onePerSecond });
    const ids = new AsyncLocalStorage<number>();
    const calls = [1, 2, 3].map((id) => ids.run(id, () => start(() => ids.getStore())));
    await advance(2000);
    expect(calls.map(({ value }) => value)).toEqual([1, 2, 3]);
  });

  it('admits waiters when the limit is raised, and refuses them at shutdown', async () => {
    const { start, resilience, app } = await protect({ outboundRateLimit: onePerSecond });
    const calls = [1, 2, 3].map(() => start(up));
    resilience.update('dep', { outboundRateLimit: { limit: 2 } });
    await advance();
    await app.close();
    await advance();
    expect(calls.map(({ value, error }) => value ?? error.code)).toEqual([
      'ok',
      'ok',
      'RATE_LIMITED',
    ]);
  });

  it('keeps a quota for each partition', async () => {
    const { send } = await protect({
      outboundRateLimit: { limit: 1, interval: '1s', partitionBy: (_, tenant) => tenant },
    });
    expect((await send(up, 2, 'a')).state).toBe('rejected');
    expect((await send(up, 1, 'b')).state).toBe('resolved');
  });

  it.each([
    [{ limit: 5 }, /"interval" is required/],
    [{ interval: '1s' }, /"limit" is required/],
    [{ limit: 0, interval: '1s' }, /"limit" must be/],
    [{ limit: 1, interval: '1s', maxWait: -1 }, /"maxWait" must be/],
  ])('refuses %j', (options, message) => {
    expect(() => new OutboundRateLimitPolicy(options)).toThrow(message);
  });
});
