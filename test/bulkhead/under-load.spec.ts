import { describe, expect, it } from '@jest/globals';
import { Bulkhead, type BulkheadOptions, Priority, Timeout } from 'nestjs-ballast';
import { Simulation, Workers } from '../support/simulation.js';

const adaptive = { maxConcurrent: { min: 1, max: 500 } };

function scene(options: BulkheadOptions, workerCount: number, seed: number, timeout = '1s') {
  const simulation = new Simulation(seed);
  const workers = new Workers(simulation, workerCount, () => 50 + 100 * simulation.random());
  class Client {
    @Bulkhead(options)
    @Timeout(timeout)
    async call() {
      return workers.call();
    }

    @Priority('critical')
    async critical() {
      return this.call();
    }
  }
  const client = new Client();

  /** Starts a stream of calls, and gives a function that counts their outcomes for some seconds. */
  const load = (perSecond: number | (() => number), method: 'call' | 'critical' = 'call') => {
    let tally = { ok: 0, failed: 0 };
    simulation.poisson(typeof perSecond === 'number' ? () => perSecond : perSecond, () =>
      client[method]().then(
        () => tally.ok++,
        () => tally.failed++,
      ),
    );
    return async (seconds: number) => {
      tally = { ok: 0, failed: 0 };
      await simulation.run(seconds * 1000);
      return { ...tally, goodput: tally.ok / seconds };
    };
  };
  return { simulation, workers, load };
}

describe('an adaptive bulkhead', () => {
  it.each([
    [4, 2],
    [4, 5],
    [4, 10],
    [30, 2],
    [30, 5],
    [30, 10],
  ])(
    'keeps goodput at 90%% of %d workers at %d times overload',
    async (workers, overload) => {
      const capacity = workers * 10;
      const measure = scene(adaptive, workers, overload).load(capacity * overload);
      await measure(8);
      expect((await measure(10)).goodput).toBeGreaterThanOrEqual(0.9 * capacity);
    },
    120_000,
  );

  it.each([2, 5, 10])(
    'keeps goodput at 90%% from the moment that a calm load becomes %d times the capacity',
    async (overload) => {
      const { simulation, workers, load } = scene(adaptive, 30, overload);
      workers.serviceMs = () => 100 + 200 * simulation.random();
      const capacity = 150;
      const measure = load(() => capacity * (simulation.time < 20_000 ? 0.7 : overload));
      await measure(20);
      expect((await measure(10)).goodput).toBeGreaterThanOrEqual(0.9 * capacity);
    },
    120_000,
  );

  it('does what a limit that is too high cannot', async () => {
    const measure = scene({ maxConcurrent: 500 }, 4, 1).load(200);
    await measure(8);
    expect((await measure(5)).goodput).toBe(0);
  });

  it('follows a halving and a recovery of capacity within 10 s', async () => {
    const { workers, load } = scene(adaptive, 20, 1);
    const measure = load(500);
    await measure(10);
    for (const count of [10, 20]) {
      workers.count = count;
      await measure(10);
      expect((await measure(5)).goodput).toBeGreaterThanOrEqual(0.9 * count * 10);
    }
  }, 120_000);

  it.each<[string, (simulation: Simulation) => number]>([
    ['noisy', (simulation) => Math.min(900, simulation.exponential(100))],
    ['bimodal', (simulation) => (simulation.random() < 0.1 ? 800 : 20)],
    ['evenly bimodal', (simulation) => (simulation.random() < 0.5 ? 200 : 10)],
  ])(
    'sheds nothing from a healthy dependency that is %s',
    async (_, latency) => {
      const { simulation, workers, load } = scene(adaptive, Infinity, 2);
      workers.serviceMs = () => latency(simulation);
      const measure = load(150);
      expect(await measure(70)).toMatchObject({ failed: 0 });
    },
    120_000,
  );

  it('is not held down by first answers that happened to be quick', async () => {
    const shed = [];
    for (let seed = 1; seed <= 8; seed++) {
      const { simulation, workers, load } = scene(adaptive, Infinity, seed);
      workers.serviceMs = () => 5 + simulation.random() * (simulation.time < 500 ? 320 : 395);
      const measure = load(100);
      shed.push((await measure(20)).failed);
    }
    expect(shed).toEqual(Array(8).fill(0));
  }, 120_000);

  it('makes room again when a dependency becomes slower without being overloaded', async () => {
    const { workers, load } = scene(adaptive, Infinity, 3);
    const measure = load(100);
    await measure(10);
    workers.serviceMs = () => 500;
    expect(await measure(15)).toMatchObject({ failed: 0 });
    const { failed, goodput } = await measure(10);
    expect([failed, goodput > 90]).toEqual([0, true]);
  });

  it('stays within its bounds', async () => {
    const measure = scene({ maxConcurrent: { min: 2, max: 3 } }, Infinity, 4).load(500);
    const { goodput } = await measure(10);
    expect(goodput).toBeGreaterThan(25);
    expect(goodput).toBeLessThan(32);
  });
});

describe('an adaptive bulkhead without tuning', () => {
  it('sheds nothing of 1,000 calls a second from the start', async () => {
    const { failed, goodput } = await scene(adaptive, Infinity, 1).load(1000)(6);
    expect([failed, goodput > 950]).toEqual([0, true]);
  });

  it.each([
    { count: 20, quickMs: 20, timeout: '2s', from: 10, to: 40, floor: 0.9 },
    { count: 100, quickMs: 200, timeout: '20s', from: 30, to: 90, floor: 0.9 },
  ])(
    'with a tenth of calls 40 times slower than $quickMs ms, it keeps $floor of capacity',
    async ({ count, quickMs, timeout, from, to, floor }) => {
      const capacity = (count * 1000) / (0.9 * quickMs + 0.1 * 40 * quickMs);
      const share = async (options: BulkheadOptions, seed: number) => {
        const { simulation, workers, load } = scene(options, count, seed, timeout);
        workers.serviceMs = () => (simulation.random() < 0.1 ? 40 : 1) * quickMs;
        const measure = load(2 * capacity);
        await measure(from);
        return (await measure(to - from)).goodput / capacity;
      };
      for (let seed = 1; seed <= 5; seed++) {
        expect(await share(adaptive, seed)).toBeGreaterThanOrEqual(floor);
        expect(await share({ maxConcurrent: count }, seed)).toBeGreaterThanOrEqual(0.9);
      }
    },
    300_000,
  );
});

describe('at 5 times overload, with critical calls at half of capacity', () => {
  it.each<[string, BulkheadOptions]>([
    ['a fixed limit and no queue', { maxConcurrent: 10 }],
    ['a fixed limit and a queue', { maxConcurrent: 10, maxQueue: 20 }],
    ['an adaptive limit', adaptive],
  ])(
    '99%% of them succeed, under %s',
    async (_, options) => {
      const { load } = scene(options, 10, 5);
      load(450);
      const measure = load(50, 'critical');
      await measure(5);
      const { ok, failed } = await measure(20);
      expect(ok / (ok + failed)).toBeGreaterThanOrEqual(0.99);
    },
    120_000,
  );
});
