import { Worker } from 'node:worker_threads';
import { once } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { Bulkhead, Timeout } from 'nestjs-ballast';
import { after, down, protect, up } from '../support/protect.js';
import { boot, bootService } from '../support/app.js';
import { advance, delay, failure, never, stall, track } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';

describe('behind a breaker that opens', () => {
  it.each([
    ['bulkhead', { bulkhead: { maxConcurrent: 2, maxQueue: 28 } }],
    ['rate limit', { outboundRateLimit: { limit: 2, interval: '1s', maxWait: '1m' } }],
  ])('the waiters of a %s are turned away', async (_name, stage) => {
    const { start, runs, resilience } = await protect({
      circuitBreaker: { minimumCalls: 1 },
      ...stage,
    });
    const calls = Array.from({ length: 30 }, () => start(after(10, down)));
    await advance(10);
    expect(calls.slice(2).map(({ error }) => error?.code)).toEqual(Array(28).fill('CIRCUIT_OPEN'));
    expect(runs()).toBe(2);
    expect(resilience.snapshot().bulkheads.filter((it) => it.active + it.queued > 0)).toEqual([]);
  });
});

describe('a method that reads while it calls itself', () => {
  class Pages {
    reading = 0;
    most = 0;

    @Bulkhead({ name: 'pages', maxConcurrent: 5 })
    @Timeout('1m')
    async page(n: number, waits: boolean): Promise<number> {
      const read = this.read();
      const rest = n < 100 ? this.page(n + 1, waits) : 0;
      await read;
      return 1 + (waits ? await rest : 0);
    }

    private async read() {
      this.most = Math.max(this.most, ++this.reading);
      await delay(50);
      this.reading--;
    }
  }

  it.each([
    [true, 100],
    [false, 1],
  ])('stays near the limit, and ends (waiting for the rest: %s)', async (waits, result) => {
    const { service, resilience } = await bootService(Pages);
    jest.useFakeTimers();
    const first = track(service.page(1, waits));
    await advance(5000);
    expect([first.value, service.most, service.reading]).toEqual([result, 8, 0]);
    expect(resilience.bulkhead('pages')).toMatchObject({ active: 0, queued: 0 });
  });
});

describe('past maxPartitions', () => {
  const partitionBy = (_work, tenant) => tenant;

  it('a rate limit refuses a new partition rather than forget one', async () => {
    const limit = { limit: 1, interval: '1h', partitionBy, maxPartitions: 100 };
    const { start, send, runs } = await protect({ outboundRateLimit: limit });
    for (let call = 0; call < 600; call++) start(up, `t${call % 200}`);
    await advance();
    expect([runs(), (await send(up, 1, 'new')).error.code]).toEqual([100, 'RATE_LIMITED']);
    expect(logged(/dep has 100 busy partitions.*maxPartitions/)).toHaveLength(1);
    await advance(3600_000);
    expect((await send(up, 1, 'new')).value).toBe('ok');
  });

  it('new partitions share one retry budget', async () => {
    const budget = { percent: 0, minPerSecond: 0.1 };
    const { send, runs } = await protect({
      retry: { attempts: 2, backoff: () => 0, budget, partitionBy, maxPartitions: 1 },
    });
    for (const tenant of ['a', 'b', 'c', 'a']) await send(down, 1, tenant);
    expect(runs()).toBe(4 + 2);
  });
});

describe('after a stall of our own event loop', () => {
  /** A dependency on another thread, which answers while this one is blocked. */
  async function dependency() {
    const worker = new Worker(
      `const { parentPort } = require('node:worker_threads');
       let seen = 0;
       const server = require('node:http').createServer((_request, response) => {
         if (++seen === 20) parentPort.postMessage('all here');
         setTimeout(() => response.end('ok'), 150);
       });
       server.listen(0, '127.0.0.1', () => parentPort.postMessage(server.address().port));`,
      { eval: true },
    );
    afterTest(() => worker.terminate());
    const [port] = await once(worker, 'message');
    return { url: `http://127.0.0.1:${port}`, allArrived: once(worker, 'message') };
  }

  async function guarded(dep) {
    const { resilience } = await boot({}, { presets: { dep } });
    return { execute: resilience.preset('dep').execute, breaker: resilience.circuitBreaker('dep') };
  }

  it('answers that were waiting are read, and are not slow', async () => {
    const { url, allArrived } = await dependency();
    const circuitBreaker = { slowCall: { duration: '1.5s' } };
    const { execute, breaker } = await guarded({ timeout: '2s', circuitBreaker });
    const read = ({ signal }) => fetch(url, { signal }).then((it) => it.text());
    const calls = Promise.allSettled(Array.from({ length: 20 }, () => execute(read)));
    await allArrived;
    stall(2300);
    expect((await calls).map((it: any) => it.value)).toEqual(Array(20).fill('ok'));
    expect(breaker.state).toBe('closed');
  });

  it.each([
    ['our timeout', { timeout: 400 }, never],
    [
      "a client's own",
      {},
      () => delay(400).then(() => Promise.reject(new DOMException('late', 'TimeoutError'))),
    ],
  ])('%s is no failure, but is one without the stall', async (_name, stage, work) => {
    const { execute, breaker } = await guarded({ ...stage, circuitBreaker: { minimumCalls: 1 } });
    const stalled = failure(execute(work));
    stall(350);
    await stalled;
    expect(breaker.state).toBe('closed');
    // A busy machine may stall this process too.
    for (let tries = 0; tries < 10 && breaker.state === 'closed'; tries++)
      await failure(execute(work));
    expect(breaker.state).toBe('open');
  });
});
