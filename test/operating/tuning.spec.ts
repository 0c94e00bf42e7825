import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  Fallback,
  Idempotent,
  type Preset,
  Resilience,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, deferred, delay, failure, never, track } from '../support/async.js';
import { down } from '../support/protect.js';

@Injectable()
class Payments {
  @Resilience('pay')
  async run<T>(work: () => T | Promise<T>, _tenant?: string) {
    return work();
  }

  @Resilience('pay')
  @Timeout('9s')
  async patient() {
    await never();
  }
}

async function start(pay: Preset) {
  const booted = await bootService(Payments, { presets: { pay } });
  jest.useFakeTimers();
  return { ...booted, update: (stages: any) => booted.resilience.update('pay', stages) };
}

describe('update', () => {
  it('admits waiters in order under a higher limit, and evicts nobody under a lower one', async () => {
    const { service, resilience, update } = await start({
      bulkhead: { maxConcurrent: 1, maxQueue: 5 },
    });
    const bulkhead = resilience.bulkhead('pay');
    const started: number[] = [];
    const gates = [0, 1, 2, 3, 4].map(() => deferred());
    const calls = gates.map((gate, index) =>
      service.run(() => (started.push(index), gate.promise)),
    );
    update({ bulkhead: 3 });
    await advance();
    expect([started, bulkhead.active, bulkhead.queued]).toEqual([[0, 1, 2], 3, 2]);

    update({ bulkhead: { maxConcurrent: '1', maxQueue: 0 } });
    gates[0].resolve();
    await advance();
    expect({ ...bulkhead }).toEqual({ active: 2, queued: 2, limit: 1 });
    for (const gate of gates) gate.resolve();
    await Promise.all(calls);
    expect([started, bulkhead.active]).toEqual([[0, 1, 2, 3, 4], 0]);
  });

  it('loses no waiter when the bulkhead is turned off', async () => {
    const { service, update } = await start({ bulkhead: { maxConcurrent: 1, maxQueue: 1 } });
    const gate = deferred();
    const calls = [service.run(() => gate.promise), service.run(() => 'queued')];
    update({ bulkhead: false });
    expect(await service.run(() => 'free')).toBe('free');
    gate.resolve();
    expect(await Promise.all(calls)).toEqual([undefined, 'queued']);
  });

  it("keeps a breaker's counts, then its open state, and moves its cooldown", async () => {
    const { service, resilience, update, events } = await start({
      circuitBreaker: { minimumCalls: 4 },
    });
    const breaker = resilience.circuitBreaker('pay');
    for (let call = 0; call < 3; call++) await failure(service.run(down));
    update({ circuitBreaker: { failureRateThreshold: 90 }, timeout: '1s' });
    await failure(service.run(down));
    expect(breaker.state).toBe('open');
    await advance(2000);
    update({ circuitBreaker: { openDuration: '5s' } });
    await advance(2999);
    expect(breaker.state).toBe('open');
    await advance(1);
    expect(events.at(-1)?.type).toBe('circuit-half-open');
  });

  it.each([{ minimumCalls: 5 }, { window: '1m' }, { window: { calls: 20 } }])(
    'keeps counts through %j',
    async (change) => {
      const { service, resilience, update } = await start({ circuitBreaker: { minimumCalls: 4 } });
      for (let call = 0; call < 3; call++) await failure(service.run(down));
      update({ circuitBreaker: change });
      for (let call = 0; call < 2; call++) await failure(service.run(down));
      expect(resilience.circuitBreaker('pay').state).toBe('open');
    },
  );

  it('keeps partitions, and a manual trip', async () => {
    const { resilience, update } = await start({
      circuitBreaker: { partitionBy: (_, tenant) => tenant },
    });
    resilience.circuitBreaker('pay', 'a').trip();
    update({ circuitBreaker: { openDuration: 1 } });
    await advance(10);
    expect(['a', 'b'].map((tenant) => resilience.circuitBreaker('pay', tenant).state)).toEqual([
      'open',
      'closed',
    ]);
  });

  it('keeps a handle live when its stage is turned off and on again', async () => {
    const { service, resilience, update } = await start({ circuitBreaker: true, bulkhead: 1 });
    const [breaker, bulkhead] = [resilience.circuitBreaker('pay'), resilience.bulkhead('pay')];
    update({ circuitBreaker: false, bulkhead: false });
    expect(() => breaker.trip()).toThrow('Circuit breaker "pay": there is none');
    update({ circuitBreaker: true, bulkhead: 7 });
    breaker.trip();
    expect([(await failure(service.run(() => 1))).code, bulkhead.limit]).toEqual([
      'CIRCUIT_OPEN',
      7,
    ]);
  });

  it("applies to new calls and earlier executors, not to calls in flight or a decorator's own field", async () => {
    const { service, resilience, update } = await start({ timeout: '5s' });
    const executor = resilience.preset('pay');
    const before = track(service.run(never));
    update({ timeout: '1s' });
    const calls = [
      before,
      track(service.run(never)),
      track(executor.execute(never)),
      track(service.patient()),
    ];
    await advance(1000);
    expect(calls.map(({ state }) => state)).toEqual(['pending', 'rejected', 'rejected', 'pending']);
    await advance(8000);
    expect([before.error.timeoutMs, calls[3].error.timeoutMs]).toEqual([5000, 9000]);
  });

  it('merges at every depth, and takes undefined as not given', async () => {
    const { resilience, update } = await start({
      retry: { attempts: 5, backoff: { delay: 7, factor: 3 } },
      timeout: '2s',
    });
    update({ retry: { backoff: { factor: 4 }, attempts: undefined }, timeout: undefined });
    expect(resilience.snapshot().methods[0].pipeline).toMatchObject([
      { settings: { attempts: 5, backoff: { delay: 7, factor: 4 } } },
      { settings: { limit: 2000 } },
    ]);
  });

  it.each([
    [{ bulkhead: 9, timeout: 'soon' }, /timeout.*must be a duration/],
    [{ bulkhead: 9, retyr: 3 }, /"retyr" is unknown/],
    [{ bulkhead: 9, timeout: true }, /needs a duration/],
    [{ bulkhead: 9, circuitBreaker: { failureRateThreshold: 0.5 } }, /write 50/],
    [{ bulkhead: 9, circuitBreaker: { critical: true, partitionBy: String } }, /critical/],
    [{ bulkhead: { name: 'other' } }, /not a name/],
    [{ bulkhead: null }, /bulkhead/],
    [null, /must be an object/],
  ])('changes nothing for %j', async (bad, message) => {
    const { resilience, update } = await start({ bulkhead: 2, circuitBreaker: true });
    resilience.circuitBreaker('pay').trip();
    const before = resilience.snapshot();
    expect(() => update(bad)).toThrow(message);
    expect(resilience.snapshot()).toEqual(before);
    update({});
    expect(resilience.snapshot()).toEqual(before);
  });

  it('names the presets when asked for another, and touches no other application', async () => {
    const presets = { pay: { bulkhead: { maxConcurrent: 2 } } };
    const [one, other] = [
      await bootService(Payments, { presets }),
      await bootService(Payments, { presets }),
    ];
    expect(() => one.resilience.update('py', {})).toThrow("Did you mean 'pay'?");
    one.resilience.update('pay', { bulkhead: 3 });
    expect([other.resilience.bulkhead('pay').limit, presets.pay.bulkhead.maxConcurrent]).toEqual([
      2, 2,
    ]);
  });
});

describe('snapshot', () => {
  @Injectable()
  class Orders {
    @Timeout({ attempt: '2s', total: '10s' })
    @Bulkhead({ maxConcurrent: 1 })
    @CircuitBreaker({ recordIf: () => true })
    @Retry({ attempts: 1, retryIf: () => true })
    @Idempotent({ key: (id: string) => id, fingerprint: false })
    @Fallback({ value: 'later' }, { handleIf: (error: any) => error.message === 'replace' })
    async place(_id: string, work: () => unknown) {
      return work();
    }

    @Timeout('1h')
    async wait(ms: number) {
      await delay(ms);
    }
  }

  async function start() {
    const booted = await bootService(Orders);
    jest.useFakeTimers();
    const of = (name: string) =>
      booted.resilience.snapshot().methods.find(({ method }) => method === `Orders.${name}`)!;
    return { ...booted, of };
  }

  it('gives the resolved pipeline in order, as plain data that is a copy', async () => {
    const { resilience, of } = await start();
    expect(of('place').pipeline.map(({ kind }) => kind)).toEqual([
      'fallback',
      'totalTimeout',
      'idempotent',
      'retry',
      'circuitBreaker',
      'bulkhead',
      'attemptTimeout',
    ]);
    expect(of('place').pipeline[4].settings).toMatchObject({
      openDuration: 30_000,
      recordIf: 'function',
    });
    expect(of('place')).not.toHaveProperty('latencyMs');
    expect(JSON.parse(JSON.stringify(resilience.snapshot()))).toEqual(resilience.snapshot());
    (of('place').pipeline[5].settings as any).maxConcurrent = 99;
    expect(resilience.bulkhead('Orders.place').limit).toBe(1);
  });

  it('counts each call once, by outcome', async () => {
    const { service, of } = await start();
    await service.place('a', () => 1);
    await service.place('a', () => 1);
    await service.place('b', () => Promise.reject(new Error('replace')));
    await failure(service.place('c', down));
    await failure(service.place('d', () => Promise.reject(new NotFoundException())));
    const slow = failure(service.place('e', () => delay(3000)));
    await advance();
    await failure(service.place('f', () => 1));
    await advance(3000);
    await slow;
    expect(of('place')).toMatchObject({
      attempts: 5,
      calls: {
        success: 1,
        replayed: 1,
        degraded: 1,
        failure: 1,
        refused: 1,
        timeout: 1,
        rejected: 1,
        cancelled: 0,
      },
    });
  });

  it('gives percentiles within 6.25%, and forgets old latencies', async () => {
    const { service, of } = await start();
    for (let ms = 1; ms <= 1000; ms++) void service.wait(ms);
    await advance(1000);
    for (const [name, exact] of [
      ['p50', 500],
      ['p90', 900],
      ['p99', 990],
    ] as const) {
      expect(of('wait').latencyMs![name]).toBeGreaterThanOrEqual(exact);
      expect(of('wait').latencyMs![name]).toBeLessThanOrEqual(exact * 1.0625);
    }
    for (let second = 0; second < 130; second++) {
      for (let call = 0; call < 3; call++) void service.wait(10);
      await advance(1000);
    }
    expect(of('wait').latencyMs!.p99).toBeLessThan(11);
  });
});
