import { describe, expect, it, jest } from '@jest/globals';
import { BadRequestException } from '@nestjs/common';
import {
  BulkheadFullError,
  CircuitBreaker,
  IdempotencyError,
  permanent,
  Retry,
  type RetryOptions,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import { abortError } from '../../lib/classify/errors.js';
import { bootService } from '../support/app.js';
import { advance, failure, never, seededRandom, track } from '../support/async.js';
import { logged } from '../support/logs.js';

const fixed = (delay: number) => ({ delay, factor: 1, jitter: 'none' as const });
const failing = (error: unknown = new Error('down')) => jest.fn(() => Promise.reject(error));
const answer = (headers: object) => ({ response: { status: 503, headers } });

async function retrying(options: RetryOptions) {
  class Service {
    @Retry(options)
    async run(work: () => unknown, @Signal() _signal?: AbortSignal): Promise<any> {
      return work();
    }

    @Retry({ backoff: fixed(0) })
    async inner(work: () => unknown) {
      return work();
    }

    @Timeout(100)
    async timed(work: () => unknown) {
      return work();
    }

    @Retry(options)
    @CircuitBreaker({ name: 'gate', minimumCalls: 2 })
    async guarded(work: () => unknown) {
      return work();
    }
  }
  const booted = await bootService(Service);
  jest.useFakeTimers();
  const delays = () =>
    booted.events.flatMap((event) => (event.type === 'retry' ? [event.delayMs] : []));
  return { ...booted, delays };
}

describe('@Retry', () => {
  it('makes three attempts, and rejects with the last error itself', async () => {
    const { service, events } = await retrying({});
    const errors = [new Error('1'), new Error('2'), new Error('3')];
    let runs = 0;
    const call = track(service.run(() => Promise.reject(errors[runs++])));
    await advance(600);
    expect(call.error).toBe(errors[2]);
    expect(events).toMatchObject([
      { type: 'retry', policy: 'Service.run', attempt: 1, error: errors[0] },
      { type: 'retry', attempt: 2 },
      { type: 'retry-exhausted', attempts: 3 },
    ]);
  });

  it.each([
    ['a 400', new BadRequestException()],
    ['a marked error', permanent(new Error('declined'))],
    ['a bug', new TypeError('x is undefined')],
    ['a shed call', new BulkheadFullError('other')],
    ['a reused key', new IdempotencyError('KEY_REUSED', 'other')],
  ])('does not retry %s', async (_, error) => {
    const { service } = await retrying({ backoff: fixed(0) });
    const work = failing(error);
    expect(await failure(service.run(work))).toBe(error);
    expect(work).toHaveBeenCalledTimes(1);
  });

  it.each([undefined, null, 'text'])('retries, and passes on, a thrown %j', async (thrown) => {
    const { service } = await retrying({ backoff: fixed(0) });
    const work = jest.fn(() => Promise.reject(thrown));
    expect(await failure(service.run(work))).toBe(thrown);
    expect(work).toHaveBeenCalledTimes(3);
  });

  it.each([
    ['a 400', new BadRequestException(), 2],
    ['a key in use', new IdempotencyError('KEY_IN_USE', 'other'), 2],
    ['a reused key', new IdempotencyError('KEY_REUSED', 'other'), 1],
    ['a cancellation', abortError('stop'), 1],
  ])('under a retryIf that accepts %s', async (_, error, runs) => {
    const { service } = await retrying({
      backoff: fixed(0),
      retryIf: (_error, attempt) => attempt < 2,
    });
    const work = failing(error);
    track(service.run(work));
    await advance(5000);
    expect(work).toHaveBeenCalledTimes(runs);
  });

  it('keeps the error, and the default, when retryIf throws', async () => {
    const { service } = await retrying({
      backoff: fixed(0),
      retryIf: (error) => error.response.status,
    });
    const work = failing();
    expect((await failure(service.run(work))).message).toBe('down');
    expect(work).toHaveBeenCalledTimes(3);
    expect(logged(/retryIf failed/)).toHaveLength(1);
  });

  it('retries on a result, and returns the last one', async () => {
    const { service } = await retrying({ backoff: fixed(0), retryOnResult: (value) => value < 5 });
    let count = 0;
    expect([await service.run(() => ++count), await service.run(() => ++count)]).toEqual([3, 5]);
  });

  it('rejects at once when it is cancelled in a wait', async () => {
    const { service } = await retrying({ backoff: fixed(10_000) });
    const caller = new AbortController();
    const work = failing();
    const call = track(service.run(work, caller.signal));
    await advance(1);
    caller.abort('enough');
    await advance();
    expect([call.error, work.mock.calls.length, jest.getTimerCount()]).toEqual(['enough', 1, 0]);
  });

  it('does not wait once its failure has opened the breaker', async () => {
    const { service, delays } = await retrying({ attempts: 9, backoff: fixed(1000) });
    const call = track(service.guarded(failing()));
    await advance(1000);
    expect([call.error.message, delays()]).toEqual(['down', [1000]]);
  });

  it('ends its wait, with the last error, when others open the breaker', async () => {
    const { service, resilience } = await retrying({ backoff: fixed(1000) });
    const call = track(service.guarded(failing()));
    await advance(1);
    resilience.circuitBreaker('gate').trip();
    await advance();
    expect(call.error.message).toBe('down');
  });
});

describe('backoff', () => {
  it.each([
    ['none', [100, 200, 400, 500]],
    ['full', [25, 50, 100, 125]],
    ['equal', [62.5, 125, 250, 312.5]],
    ['decorrelated', [150, 187.5, 215.625, 236.71875]],
  ] as const)('draws %s jitter', async (jitter, expected) => {
    const { service, delays } = await retrying({
      attempts: 5,
      backoff: { delay: 100, maxDelay: 500, jitter },
    });
    jest.spyOn(Math, 'random').mockReturnValue(0.25);
    track(service.run(failing()));
    await advance(2000);
    expect(delays()).toEqual(expected);
  });

  it.each(['full', 'equal', 'decorrelated'] as const)(
    'keeps 1,100 %s waits in range',
    async (jitter) => {
      const { service, delays } = await retrying({
        attempts: 1100,
        budget: false,
        backoff: { maxDelay: 1000, jitter },
      });
      jest.spyOn(Math, 'random').mockImplementation(seededRandom(1));
      track(service.run(failing()));
      await advance(1_100_000);
      expect(delays().filter((ms) => ms >= 0 && ms <= 1000)).toHaveLength(1099);
      expect(Math.max(...delays().slice(-50))).toBeGreaterThan(500);
    },
  );

  it('takes a function, and keeps the error if that gives no duration', async () => {
    const { service, delays } = await retrying({
      backoff: (attempt) => (attempt === 1 ? '2s' : NaN),
    });
    const call = track(service.run(failing()));
    await advance(2000);
    expect([delays(), call.error.message]).toEqual([[2000], 'down']);
    expect(logged(/backoff failed/)).toHaveLength(1);
  });

  it.each([
    [{ 'retry-after': '2' }, [2000]],
    [{ 'Retry-After': 'Thu, 01 Jan 2026 00:00:03 GMT' }, [3000]],
    [{ 'retry-after': '0' }, [77]],
    [{ 'Retry-After': 'Wed, 31 Dec 2025 23:59:59 GMT' }, [77]],
    [{ 'stripe-should-retry': 'false' }, []],
    [{ 'retry-after': 'soon' }, [77]],
    [{ 'retry-after-ms': '150', 'retry-after': '1' }, [150]],
    [{ 'retry-after': '31' }, []],
    [{ 'x-should-retry': 'false' }, []],
  ])('follows %j', async (headers, expected) => {
    const { service, delays } = await retrying({ attempts: 2, backoff: fixed(77) });
    jest.setSystemTime(Date.UTC(2026, 0, 1));
    const call = track(service.run(failing(answer(headers))));
    await advance(expected[0]);
    expect([delays(), call.state]).toEqual([expected, 'rejected']);
  });
});

describe('the retry budget', () => {
  it('allows its floor plus its share of the calls, and recovers', async () => {
    const { service, events } = await retrying({
      attempts: 2,
      backoff: fixed(0),
      budget: { percent: 10 },
    });
    const work = failing();
    for (let call = 0; call < 1000; call++) await failure(service.run(work));
    expect(work).toHaveBeenCalledTimes(1000 + 100 + 100);
    expect(events.filter((event) => 'reason' in event && event.reason === 'budget')).toHaveLength(
      800,
    );
    expect(logged(/budget is spent.*raise `budget`/)).toHaveLength(1);

    await advance(10_000);
    await failure(service.run(work));
    expect(work).toHaveBeenCalledTimes(1202);
  });
});

describe('retrying at one layer', () => {
  it.each([
    ['as it is', (error: unknown) => error],
    ['as a cause', (cause: unknown) => new Error('wrapped', { cause })],
  ])('does not repeat what an inner retry gave up on, %s', async (_, wrap) => {
    const { service, events } = await retrying({ backoff: fixed(0) });
    const work = failing();
    const inner = () =>
      service.timed(() => service.inner(work)).catch((error) => Promise.reject(wrap(error)));
    await failure(service.run(inner));
    expect(work).toHaveBeenCalledTimes(3);
    expect(events.at(-1)).toMatchObject({ type: 'retry-withheld', reason: 'retried-below' });
    expect(logged(/inner retry.*retryIf/)).toHaveLength(1);
  });

  it('repeats it if retryIf says so', async () => {
    const { service } = await retrying({ backoff: fixed(0), retryIf: () => true });
    const work = failing();
    await failure(service.run(() => service.inner(work)));
    expect(work).toHaveBeenCalledTimes(9);
  });

  it('retries the same error object in a later call', async () => {
    const { service } = await retrying({ backoff: fixed(0) });
    const work = failing();
    await failure(service.inner(work));
    await failure(service.run(work));
    expect(work).toHaveBeenCalledTimes(6);
  });

  it('retries a timeout of its own, whatever an inner retry was doing', async () => {
    const { service } = await retrying({ attempts: 2, backoff: fixed(0) });
    let runs = 0;
    const work = () => (++runs % 2 ? Promise.reject(new Error('down')) : never());
    track(service.run(() => service.timed(() => service.inner(work))));
    await advance(200);
    expect(runs).toBe(4);
  });
});
