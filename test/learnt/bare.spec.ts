import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Injectable, Post } from '@nestjs/common';
import { Bulkhead, CircuitBreaker, Resilience, Retry, Timeout } from 'nestjs-ballast';
import { boot, bootService } from '../support/app.js';
import { advance, never, track } from '../support/async.js';
import { logged } from '../support/logs.js';
import { LATENCIES, scene, type Scene } from '../support/scenes.js';

jest.setTimeout(120_000);
const refused = () => Promise.reject(Object.assign(new Error('refused'), { code: 'ECONNREFUSED' }));
const reset = () => Promise.reject(Object.assign(new Error('reset'), { code: 'ECONNRESET' }));

/** Each gives how many seconds it should run. */
const TRAFFIC: Record<string, (scene: Scene) => number> = {
  'a flood': ({ steady }) => (steady(1000), 15),
  bursts: ({ every }) => (every(4000, 80), 120),
  'one large batch': ({ every }) => (every(1e6, 5000), 90),
  'a call a minute': ({ every }) => (every(60_000, 1), 7200),
  'a daily wave': ({ steady, simulation }) => (
    steady(() => 2 + 150 * Math.sin((Math.PI * simulation.time) / 60_000) ** 2),
    120
  ),
};

describe.each(Object.entries(TRAFFIC))(
  'under %s, a bare @Resilience() refuses nothing',
  (_, start) => {
    const cases = Object.keys(LATENCIES).flatMap((shape) =>
      [2, 100, 10_000].map((ms) => [shape, ms] as const),
    );
    // A heavy tail on ten seconds is half an hour.
    it.each(cases.filter(([shape, ms]) => shape !== 'heavy-tailed' || ms <= 100))(
      'of %s latency around %i ms',
      async (shape, ms) => {
        const one = scene([Resilience()], ms + shape.length);
        one.workers.serviceMs = () => ms * LATENCIES[shape](one.simulation);
        const seconds = start(one);
        await one.run(ms > 1000 ? Math.max(30, seconds) : seconds);
        expect(one.failures().slice(0, 3)).toEqual([]);
        expect(one.dependency.calls.length).toBeGreaterThanOrEqual(0.98 * one.outcomes.length);
      },
    );
  },
);

describe.each([1, 2, 3])('a bare @Resilience() (seed %i)', (seed) => {
  it.each([20, 100, 1000])('refuses nothing when %i ms become five times as long', async (ms) => {
    const one = scene([Resilience()], seed);
    one.workers.serviceMs = () =>
      ms * (one.simulation.time < 20_000 ? 1 : 5) * (0.5 + one.simulation.random());
    one.steady(100);
    await one.run(80);
    expect(one.failures().slice(0, 3)).toEqual([]);
    expect(one.goodput(60, 80)).toBeGreaterThan(90);
  });

  it.each([
    ['dead', 200, refused],
    ['dead', 5, refused],
    ['hung', 200, never],
    ['hung', 20, never],
    ['hung', 5, never],
  ])(
    'spares a %s dependency at %i calls a second, and is back within 8 s',
    async (_, rate, fault) => {
      const one = scene([Resilience()], seed);
      const end = 40_000 + (seed % 5) * 1300;
      const isOut = (time: number) => time >= 20_000 && time < end;
      one.dependency.call = () => (isOut(one.simulation.time) ? fault() : one.workers.call());
      one.steady(rate);
      await one.run(120);
      const reached = one.dependency.calls.filter((at) => at > 28_000 && at < end).length;
      const lastRefusal = one.outcomes.findLast(({ ending }) => ending !== 'ok' && ending)!.at;
      const firstRefusal = one.outcomes.find(({ ending }) => ending === 'CIRCUIT_OPEN')!;
      // One probe a second.
      expect(reached).toBeLessThanOrEqual(Math.ceil((end - 28_000) / 1000));
      expect(firstRefusal.at + firstRefusal.tookMs! - 20_000).toBeLessThan(6500);
      expect(lastRefusal - end).toBeLessThanOrEqual(8000);
      expect(one.goodput(55, 120)).toBeGreaterThan(0.8 * rate);
    },
  );

  it('comes to terms with a dependency that becomes a thousand times slower', async () => {
    const one = scene([Resilience()], seed);
    one.workers.serviceMs = () => (one.simulation.time < 10_000 ? 5 : 5000);
    one.steady(50);
    await one.run(120);
    expect(one.failures().filter(({ at }) => at > 60_000).length).toBe(0);
  });

  it.each([2, 10])(
    'keeps goodput at %i times the capacity, for clients that wait 1 s',
    async (times) => {
      const one = scene([Resilience()], seed, 20);
      one.workers.serviceMs = () => 50 + 100 * one.simulation.random();
      one.steady(() => (one.simulation.time < 10_000 ? 140 : 200 * times));
      await one.run(30);
      expect(one.goodput(10, 30, 1000)).toBeGreaterThanOrEqual(180);
    },
  );

  it('keeps goodput of a dependency that takes far fewer calls than the first limit', async () => {
    const one = scene([Resilience()], seed, 4);
    one.workers.serviceMs = () => 200 + 4 * one.simulation.random();
    one.steady(() => [14, 40, 80, 140][Math.floor(one.simulation.time / 5000)] ?? 200);
    await one.run(25);
    expect(one.goodput(6, 25, 1000)).toBeGreaterThanOrEqual(17);
  });
});

it('spikes of latency that come and go by themselves seldom lead to refusals', async () => {
  let [calls, refusals] = [0, 0];
  // Few runs refuse any call, and those refuse many, so a steady figure takes this many.
  for (let seed = 1; seed <= 400; seed++) {
    const one = scene([Resilience()], seed);
    const { simulation } = one;
    const { random } = simulation;
    let factor = 1;
    const swing = () => {
      factor = random() < 0.4 ? 1 + 15 * random() : 1;
      simulation.after(simulation.exponential(400), swing);
    };
    simulation.after(1000, swing);
    one.workers.serviceMs = () =>
      factor * (12 + 6 * random()) + (random() < 0.3 ? 650 * (1 + random()) : 0);
    one.steady(80);
    await one.run(20);
    calls += one.outcomes.length;
    refusals += one.failures().length;
  }
  expect(refusals / calls).toBeLessThan(0.015);
}, 300_000);

describe('what a bare @Resilience() repeats', () => {
  @Injectable()
  class Payments {
    runs = 0;

    @Resilience()
    async pay(work: () => unknown) {
      this.runs++;
      return work();
    }

    @Retry({ idempotent: true })
    @Resilience()
    async read(work: () => unknown) {
      this.runs++;
      return work();
    }

    @Retry(5)
    @Resilience()
    async insist(work: () => unknown) {
      this.runs++;
      return work();
    }

    @Timeout('1s')
    async nested(work: () => unknown) {
      return work();
    }
  }

  it.each<[string, number, (payments: Payments) => Promise<unknown>]>([
    ['a refused connection', 3, (it) => it.pay(refused)],
    ['a reset', 1, (it) => it.pay(reset)],
    ['a plain error', 1, (it) => it.pay(() => Promise.reject(new Error('?')))],
    ['a timeout', 1, (it) => it.pay(never)],
    ['a reset, when told that it is safe', 3, (it) => it.read(reset)],
    ['a reset, when only given more attempts', 1, (it) => it.insist(reset)],
    ['a nested refusal', 3, (it) => it.pay(() => it.nested(refused))],
    ['a refusal after a nested success', 1, (it) => it.pay(() => it.nested(() => 1).then(refused))],
    [
      'a refusal beside a nested call',
      1,
      (it) => it.pay(() => Promise.all([it.nested(never), refused()])),
    ],
  ])('%s: %i runs', async (_, runs, call) => {
    const { service } = await bootService(Payments);
    jest.useFakeTimers();
    const outcome = track(call(service));
    await advance(70_000);
    expect([outcome.state, service.runs]).toEqual(['rejected', runs]);
  });
});

it('decorators and defaults refine it, a name shares it, and a POST route gets no retry', async () => {
  @Injectable()
  class Client {
    @Resilience()
    @Bulkhead(5)
    @CircuitBreaker({ openDuration: '9s' })
    async refined() {}

    @Resilience({ name: 'bank' })
    async one() {}

    @Resilience({ name: 'bank' })
    async other() {}
  }
  @Controller()
  class Routes {
    @Post()
    @Resilience()
    async order() {}
  }
  const { resilience } = await boot(
    { providers: [Client], controllers: [Routes] },
    { defaults: { timeout: '3s' } },
  );
  const { methods, circuitBreakers } = resilience.snapshot();
  const links = (method: string) =>
    Object.fromEntries(
      methods
        .find((it) => it.method === method)!
        .pipeline.map(({ kind, settings }) => [kind, settings]),
    );
  expect(links('Client.refined')).toMatchObject({
    retry: { safeOnly: true },
    circuitBreaker: { openDuration: 9000, minimumCalls: 15 },
    bulkhead: { maxConcurrent: 5 },
    attemptTimeout: { limit: 3000 },
  });
  expect(Object.keys(links('Routes.order'))).toEqual([
    'circuitBreaker',
    'bulkhead',
    'attemptTimeout',
  ]);
  expect(circuitBreakers.map(({ policy }) => policy).sort()).toEqual([
    'Client.refined',
    'Routes.order',
    'bank',
  ]);
  expect(logged(/left without/)).toEqual([]);
});
