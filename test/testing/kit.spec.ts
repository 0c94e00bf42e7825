import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Controller, Injectable, NotFoundException, Post } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  Bulkhead,
  CircuitBreaker,
  currentCall,
  Fallback,
  Idempotent,
  Resilience,
  ResilienceModule,
  ResilienceService,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { getFetchToken, ResilientHttpModule } from 'nestjs-ballast/http';
import { resilienceTestKit } from 'nestjs-ballast/testing';
import { defer, lastValueFrom, Observable, of, toArray } from 'rxjs';
import { platforms, serve } from '../support/app.js';
import { advance, failure, track } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

@Injectable()
class Stock {
  runs = 0;

  @Retry({ attempts: 3, backoff: { delay: '10s', jitter: 'none' } })
  @Timeout('1s')
  async retried() {
    return ++this.runs;
  }

  @Timeout('1s')
  async plain() {
    return ++this.runs;
  }

  @CircuitBreaker({ name: 'warehouse', minimumCalls: 2 })
  async reserve() {}

  @CircuitBreaker('warehouse')
  async release() {}

  @Resilience('db')
  async query() {}

  @Bulkhead({ maxConcurrent: 1 })
  async narrow() {
    return ++this.runs;
  }

  @Fallback({ stale: '1h', key: () => 'all' })
  async cached() {
    return ++this.runs;
  }

  @Idempotent({ key: () => 'k' })
  @Timeout('1s')
  async once() {
    return { run: ++this.runs, recovered: currentCall().recovered };
  }

  @Timeout('1s')
  feed(): Observable<number> {
    return defer(() => of(++this.runs, 99));
  }
}

async function compile() {
  const module = await Test.createTestingModule({
    imports: [
      ResilienceModule.forRoot({ presets: { db: { timeout: { attempt: '1s' } } } }),
      ResilientHttpModule.register({ name: 'prices' }),
    ],
    providers: [Stock],
  }).compile();
  afterTest(() => module.close());
  const resilience = module.get(ResilienceService);
  return { module, resilience, kit: resilienceTestKit(module), stock: module.get(Stock) };
}

let { module, resilience, kit, stock } = {} as Awaited<ReturnType<typeof compile>>;

beforeEach(async () => {
  ({ module, resilience, kit, stock } = await compile());
  jest.useFakeTimers();
});

const all = <T>(source: Observable<T>) => lastValueFrom(source.pipe(toArray()));

describe('targets', () => {
  it('strikes the named method alone, until it is healed', async () => {
    const fault = kit.fail('Stock.plain');
    await expect(stock.plain()).rejects.toThrow('Injected failure of Stock.plain');
    expect(await stock.narrow()).toBe(1);
    fault.heal();
    expect(await stock.plain()).toBe(2);
    expect(fault.hits).toBe(1);
  });

  it('strikes every method of a named policy, which counts the failures', async () => {
    kit.fail('warehouse');
    await failure(stock.reserve());
    await failure(stock.release());
    expect(resilience.circuitBreaker('warehouse').state).toBe('open');
  });

  it('strikes a preset, in methods and in execute', async () => {
    const fault = kit.fail('db');
    await failure(stock.query());
    await failure(resilience.preset('db').execute(() => 1));
    expect(fault.hits).toBe(2);
  });

  it('strikes an HTTP client before it sends', async () => {
    const sent = jest.spyOn(globalThis, 'fetch').mockResolvedValue(new Response('ok'));
    kit.skipBackoff().fail('prices', { times: 2 });
    const response = await module.get(getFetchToken('prices'))('http://prices.test/');
    expect(await response.text()).toBe('ok');
    expect(sent).toHaveBeenCalledTimes(1);
    expect(kit.events('retry')).toHaveLength(2);
  });

  it('leaves another application alone, and gives each one kit', async () => {
    jest.useRealTimers();
    const other = await compile();
    kit.fail('Stock.plain');
    expect(await other.stock.plain()).toBe(1);
    expect(resilienceTestKit(module)).toBe(kit);
  });
});

describe('fail', () => {
  it('throws the given error, which is classified as usual', async () => {
    const error = new NotFoundException();
    const fault = kit.fail('Stock.retried', { error });
    expect(await failure(stock.retried())).toBe(error);
    expect(fault.hits).toBe(1);
  });

  it('strikes a seeded share: the same attempts for the same seed', async () => {
    const struck = async (seed: number) => {
      kit.reset();
      kit.fail('Stock.plain', { percent: 30, seed });
      const results = await Promise.allSettled(Array.from({ length: 1000 }, () => stock.plain()));
      return results.flatMap(({ status }, index) => (status === 'rejected' ? [index] : []));
    };
    const first = await struck(7);
    expect(Math.abs(first.length - 300)).toBeLessThan(45);
    expect(await struck(7)).toEqual(first);
    expect(await struck(8)).not.toEqual(first);
  });

  it.each([
    [false, { run: 1, recovered: false }],
    [true, { run: 2, recovered: true }],
  ])('with afterWork %s, a rerun sees %j', async (afterWork, rerun) => {
    kit.fail('Stock.once', { afterWork, times: 1 });
    await failure(stock.once());
    expect(await stock.once()).toEqual(rerun);
  });

  it('strikes an Observable, before or after its work', async () => {
    kit.fail('Stock.feed', { times: 1 });
    kit.fail('Stock.feed', { times: 1, afterWork: true });
    await failure(all(stock.feed()));
    expect(stock.runs).toBe(0);
    await failure(all(stock.feed()));
    expect(await all(stock.feed())).toEqual([2, 99]);
  });
});

describe('delay', () => {
  it('follows fake timers', async () => {
    kit.delay('Stock.feed', '0.5 s');
    const call = track(all(stock.feed()));
    await advance(499);
    expect(stock.runs).toBe(0);
    await advance(1);
    expect(call.value).toEqual([1, 99]);
  });

  it('ends with the attempt, and leaves no timer', async () => {
    kit.delay('Stock.plain', '1m');
    const call = track(stock.plain());
    await advance(1000);
    expect(call.error.code).toBe('TIMEOUT');
    kit.reset();
    await advance(60_000);
    expect([stock.runs, jest.getTimerCount()]).toEqual([0, 0]);
  });

  it('adds up with a later fault', async () => {
    kit.delay('Stock.plain', 300);
    kit.fail('Stock.plain');
    const call = track(stock.plain());
    await advance(299);
    expect(call.state).toBe('pending');
    await advance(1);
    expect(call.error.code).toBe('ECONNREFUSED');
  });
});

describe('hang', () => {
  it('runs into the timeout, and is retried', async () => {
    kit.skipBackoff().hang('Stock.retried', { times: 2 });
    const call = track(stock.retried());
    await advance(2000);
    expect(call.value).toBe(1);
    expect(kit.events().map(({ type }) => type)).toEqual([
      'timeout',
      'retry',
      'timeout',
      'retry',
      'retry-succeeded',
    ]);
  });

  it('fills a bulkhead, and lets go when healed', async () => {
    const fault = kit.hang('Stock.narrow');
    const held = stock.narrow();
    expect((await failure(stock.narrow())).code).toBe('BULKHEAD_FULL');
    fault.heal();
    expect(await held).toBe(1);
  });

  it('loses the answer of work that was done', async () => {
    kit.hang('Stock.once', { afterWork: true, times: 1 });
    const call = track(stock.once());
    await advance(1000);
    expect(call.error.code).toBe('TIMEOUT');
    expect(await stock.once()).toEqual({ run: 2, recovered: true });
  });

  it('gives a held Observable all of its values once healed', async () => {
    const fault = kit.hang('Stock.feed', { afterWork: true });
    const values = all(stock.feed());
    await advance(500);
    expect(stock.runs).toBe(1);
    fault.heal();
    expect(await values).toEqual([1, 99]);
  });

  it('does not keep the module from closing', async () => {
    kit.hang('Stock.narrow');
    const held = stock.narrow();
    await module.close();
    expect(await held).toBe(1);
  });
});

describe('skipBackoff', () => {
  it('retries at once, reports the real delays, outlives reset and can be undone', async () => {
    kit.skipBackoff().reset();
    kit.fail('Stock.retried', { times: 2 });
    expect(await stock.retried()).toBe(1);
    expect(kit.events('retry').map(({ delayMs }) => delayMs)).toEqual([10_000, 20_000]);

    kit.skipBackoff(false).fail('Stock.retried', { times: 1 });
    const call = track(stock.retried());
    await advance(9999);
    expect(call.state).toBe('pending');
    await advance(1);
    expect(call.value).toBe(2);
  });
});

describe('reset', () => {
  it('forgets faults, events, breakers, updates, stale copies and keys', async () => {
    const before = resilience.snapshot();
    await stock.cached();
    await stock.once();
    kit.fail('warehouse');
    await failure(stock.reserve());
    await failure(stock.reserve());
    resilience.update('db', { timeout: { attempt: '9s' } });

    kit.reset();
    expect(kit.events()).toEqual([]);
    expect(resilience.snapshot()).toEqual(before);
    await stock.reserve();
    expect((await stock.once()).run).toBe(3);
    kit.fail('Stock.cached');
    await failure(stock.cached());
  });

  it.each(platforms)('forgets the responses of a route on %s', async (platform) => {
    jest.useRealTimers();
    let runs = 0;
    @Controller()
    class Orders {
      @Post()
      @Idempotent()
      place() {
        return ++runs;
      }
    }
    const { app, post } = await serve(platform, { controllers: [Orders] });
    const place = async () => (await post('/', {}, { 'idempotency-key': 'a' })).json();
    expect([await place(), await place()]).toEqual([1, 1]);
    resilienceTestKit(app).reset();
    expect([await place(), await place()]).toEqual([2, 2]);
  });
});

describe('mistakes', () => {
  it.each<[() => unknown, RegExp]>([
    [() => kit.fail('warehose'), /^kit\.fail: no .* is named 'warehose'.*Stock\.plain.*warehouse/],
    [() => kit.hang('Stock'), /^kit\.hang: no .* is named 'Stock'/],
    [() => kit.delay(Stock as never, 1), /is named \[class Stock\]/],
    [() => kit.delay('db', 'soon'), /latency of kit\.delay.*must be a duration/],
    [() => kit.fail('db', { percent: 0.3 }), /"percent".*write 50, not 0\.5/],
    [() => kit.fail('db', { rate: 30 } as never), /"rate" is unknown.*percent/],
    [() => kit.fail('db', { times: 0 }), /"times" must be a whole number/],
    [() => kit.fail('db', { error: NotFoundException }), /"error" must be an error, such as new/],
    [() => kit.fail('db', new Error('down') as never), /must be an object with any of.*error/],
    [() => resilienceTestKit(Promise.resolve(module) as never), /awaited result of compile/],
  ])('%s', (mistake, message) => {
    expect(mistake).toThrow(message);
  });

  it('names the missing module', async () => {
    jest.useRealTimers();
    const bare = await Test.createTestingModule({ providers: [Stock] }).compile();
    expect(() => resilienceTestKit(bare)).toThrow('imports ResilienceModule.forRoot()');
  });
});
