import { describe, expect, it } from '@jest/globals';
import { CircuitBreakerPolicy, CircuitOpenError, compose } from 'nestjs-ballast';
import { advance, failure, seededRandom } from '../support/async.js';
import { after, down, protect, up } from '../support/protect.js';

describe('a closed breaker', () => {
  it('opens by default at half of ten calls, for 30 s', async () => {
    const { send, state, runs, events } = await protect({ circuitBreaker: true });
    await send(up, 5);
    await send(down, 4);
    expect(state()).toBe('closed');
    await send(down);
    await advance(10_000);
    const { error } = await send(up);
    expect(error).toBeInstanceOf(CircuitOpenError);
    expect(error).toMatchObject({ code: 'CIRCUIT_OPEN', policy: 'dep', retryAfterMs: 20_000 });
    expect(runs()).toBe(10);
    expect(events).toEqual([
      {
        type: 'circuit-open',
        policy: 'dep',
        reason: 'failures',
        calls: 10,
        failureRate: 50,
        lastFailure: 'Error',
        error: new Error('down'),
      },
      { type: 'circuit-rejected', policy: 'dep', method: 'Client.call' },
    ]);
  });

  it('stays closed below minimumCalls, and just below the threshold', async () => {
    const { send, state, resilience } = await protect({ circuitBreaker: true });
    await send(down, 9);
    expect(state()).toBe('closed');
    resilience.circuitBreaker('dep').reset();
    await send(up, 51);
    await send(down, 50);
    expect(state()).toBe('closed');
  });

  it('forgets what is older than its time window', async () => {
    const { send, state } = await protect({ circuitBreaker: { window: '10s' } });
    await send(up, 100);
    await advance(10_000);
    await send(up, 5);
    await send(down, 5);
    expect(state()).toBe('open');
  });

  it('trips on a quiet dependency, by reaching back to minimumCalls', async () => {
    const { send, state } = await protect({ circuitBreaker: { minimumCalls: 4 } });
    await send(up, 100);
    for (const expected of ['closed', 'open']) {
      await advance(3_600_000);
      await send(down);
      expect(state()).toBe(expected);
    }
  });

  it('judges a count window shorter than minimumCalls once it is full', async () => {
    const { send, state } = await protect({ circuitBreaker: { window: { calls: 3 } } });
    await send(down, 3);
    expect(state()).toBe('open');
  });

  it('opens exactly when a plain list of the last calls says so', async () => {
    const { send, state, resilience } = await protect({
      circuitBreaker: { window: { calls: 12 }, minimumCalls: 5, failureRateThreshold: 60 },
    });
    const random = seededRandom(7);
    let seen: boolean[] = [];
    let trips = 0;
    for (let n = 0; n < 600; n++) {
      const fails = random() < 0.45;
      await send(fails ? down : up);
      seen = [...seen, fails].slice(-12);
      const opens = seen.length >= 5 && seen.filter(Boolean).length * 100 >= 60 * seen.length;
      expect(state()).toBe(opens ? 'open' : 'closed');
      if (!opens) continue;
      resilience.circuitBreaker('dep').reset();
      seen = [];
      trips++;
    }
    expect(trips).toBeGreaterThan(10);
  });

  it('opens on slow calls, and one that takes exactly the duration is not slow', async () => {
    const { start, state, events } = await protect({
      circuitBreaker: { minimumCalls: 2, window: { calls: 2 }, slowCall: { duration: 100 } },
    });
    for (const ms of [100, 100, 101]) {
      expect(state()).toBe('closed');
      const call = start(after(ms, up));
      await advance(ms);
      expect(call.value).toBe('ok');
    }
    expect(events).toEqual([
      {
        type: 'circuit-open',
        policy: 'dep',
        reason: 'slow-calls',
        calls: 2,
        failureRate: 0,
        slowRate: 50,
      },
    ]);
  });

  it('does not take time in a queue, or in earlier attempts, for slowness', async () => {
    const { start, state, runs } = await protect({
      retry: { attempts: 2, backoff: () => 500 },
      circuitBreaker: { minimumCalls: 3, slowCall: { duration: 100, rateThreshold: 1 } },
      bulkhead: { maxConcurrent: 1, maxQueue: 10 },
    });
    for (let n = 0; n < 5; n++) start(after(90, up));
    let tries = 0;
    start(() => (tries++ === 0 ? down() : up()));
    await advance(2000);
    expect([state(), runs()]).toEqual(['closed', 7]);
  });

  it('keeps what it has seen through an update', async () => {
    const { send, state, resilience } = await protect({ circuitBreaker: true });
    await send(down, 4);
    resilience.update('dep', { circuitBreaker: { minimumCalls: 5 } });
    await send(down);
    expect(state()).toBe('open');
    resilience.update('dep', { circuitBreaker: { openDuration: '1s' } });
    await advance(1000);
    expect(state()).toBe('half-open');
  });

  it('works without an application', async () => {
    const guarded = compose(new CircuitBreakerPolicy({ minimumCalls: '1' }));
    expect((await failure(guarded.execute(down))).message).toBe('down');
    expect(await failure(guarded.execute(up))).toBeInstanceOf(CircuitOpenError);
  });

  it.each([
    [{ failureRateThreshold: 0.5 }, /failureRateThreshold.*write 50, not 0\.5/],
    [{ failureRateThreshold: 101 }, /failureRateThreshold/],
    [{ minimumCalls: 0 }, /minimumCalls/],
    [{ window: { calls: 1.5 } }, /window\.calls/],
    [{ openDuration: 2 ** 31 }, /openDuration/],
    [{ slowCall: {} }, /slowCall\.duration/],
    [{ critical: true, partitionBy: () => 'a' }, /"critical" cannot go with "partitionBy"/],
  ])('refuses %j', (options, message) => {
    expect(() => new CircuitBreakerPolicy(options)).toThrow(message);
  });
});

describe('a partitioned breaker', () => {
  const circuitBreaker = {
    minimumCalls: 1,
    maxPartitions: 3,
    partitionBy: (_: unknown, tenant: string) => tenant,
  };

  it('opens for one tenant only', async () => {
    const { send, state, events } = await protect({ circuitBreaker });
    await send(down, 1, 'a');
    expect((await send(up, 1, 'b')).value).toBe('ok');
    expect([state('a'), state('b'), state('unseen')]).toEqual(['open', 'closed', 'closed']);
    expect(events[0]).toMatchObject({ type: 'circuit-open', partition: 'a' });
  });

  it('drops idle partitions before open or tripped ones', async () => {
    const { send, state, resilience } = await protect({ circuitBreaker });
    await send(down, 1, 'a');
    resilience.circuitBreaker('dep', 'b').trip();
    for (let n = 0; n < 20; n++) await send(up, 1, `tenant ${n}`);
    expect([state('a'), state('b')]).toEqual(['open', 'open']);
    expect(resilience.snapshot().circuitBreakers).toHaveLength(3);
  });
});
