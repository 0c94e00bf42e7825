import { describe, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { CircuitOpenError, compose, RetryPolicy } from 'nestjs-ballast';
import { down, protect, rejecting } from '../support/protect.js';
import { advance, never, track } from '../support/async.js';

const twice = { attempts: 2, backoff: () => 0 };
const refusal = (headers: object) => rejecting({ response: { status: 503, headers } });
const ONE_RETRY = { percent: 0, minPerSecond: 0.1 };

async function runsOf(work: () => unknown, retry: object = twice, forMs = 10) {
  const { start, runs } = await protect({ retry });
  start(work);
  await advance(forMs);
  return runs();
}

describe('a retry budget', () => {
  it('comes back after 10 s, and no sooner', async () => {
    const { start, runs } = await protect({ retry: { ...twice, budget: ONE_RETRY } });
    const seen = [];
    for (const waitMs of [8000, 3500, 10]) {
      start(down);
      await advance(waitMs);
      seen.push(runs());
    }
    expect(seen).toEqual([2, 3, 5]);
  });

  it('can be switched off while it is spent', async () => {
    const { start, runs, resilience } = await protect({ retry: { ...twice, budget: ONE_RETRY } });
    start(down);
    await advance(10);
    resilience.update('dep', { retry: { budget: false } });
    start(down);
    await advance(10);
    expect(runs()).toBe(4);
  });

  it('is not renewed by a stream of other partitions', async () => {
    const partitionBy = (_work, tenant) => tenant;
    const { start, runs } = await protect({
      retry: { ...twice, budget: ONE_RETRY, partitionBy, maxPartitions: 2 },
    });
    for (const tenant of ['spent', 'a', 'b', 'spent']) {
      start(tenant === 'spent' ? down : never, tenant);
      await advance(10);
    }
    expect(runs()).toBe(5);
  });
});

describe("a server's advice", () => {
  it.each([
    ['30', 2],
    ['31', 1],
  ])('to wait %s s gives %d attempts under the default cap', async (seconds, runs) => {
    expect(await runsOf(refusal({ 'retry-after': seconds }), { attempts: 2 }, 40_000)).toBe(runs);
  });

  it.each([
    [1000, 1],
    [-1, 2],
    ['1000', 2],
  ])('of retryAfterMs %j gives %d attempts at once', async (retryAfterMs, runs) => {
    const eager = { attempts: 2, backoff: () => 0 };
    expect(await runsOf(rejecting({ status: 503, retryAfterMs }), eager)).toBe(runs);
  });

  it.each([
    ['true, false', 1],
    ['false , true', 1],
    ['notfalse', 2],
    ['falsehood', 2],
  ])('of x-should-retry "%s" gives %d attempts', async (value, runs) => {
    expect(await runsOf(refusal({ 'x-should-retry': value }))).toBe(runs);
  });

  it('is not reported as a reason once the attempts are used up', async () => {
    const { start, events } = await protect({ retry: twice });
    start(jest.fn(refusal({ 'x-should-retry': 'false' })).mockImplementationOnce(down));
    await advance(10);
    expect(events.map(({ type }) => type)).toEqual(['retry', 'retry-exhausted']);
  });
});

describe('a retry around another', () => {
  async function outerRuns(inner: object, work: () => unknown, wrap = (error) => error) {
    const { start, runs } = await protect({ retry: twice });
    const below = compose(new RetryPolicy(inner));
    start(() => below.execute(work).catch((error) => Promise.reject(wrap(error))));
    await advance(100);
    return runs();
  }

  it('repeats what the inner one never tried to', async () => {
    expect(await outerRuns({ attempts: 1 }, down)).toBe(2);
    jest.useRealTimers();
    expect(await outerRuns({ retryIf: () => false }, down)).toBe(2);
  });

  it('leaves what the inner one had no budget for', async () => {
    expect(await outerRuns({ budget: { percent: 0, minPerSecond: 0 } }, down)).toBe(1);
  });

  it('leaves what the inner one repeated before it chose to stop', async () => {
    const inner = { attempts: 5, backoff: () => 0, retryIf: (_, attempt) => attempt < 2 };
    expect(await outerRuns(inner, down)).toBe(1);
  });

  it('knows a thrown string as the cause of a cause', async () => {
    const wrap = (cause) =>
      new Error('a', { cause: new Error('b', { cause: new Error('c', { cause }) }) });
    expect(await outerRuns(twice, rejecting('down'), wrap)).toBe(1);
  });

  it('repeats a different failure that follows', async () => {
    expect(await outerRuns(twice, down, () => new Error('other'))).toBe(2);
  });
});

it('starts no wait that would end just at the deadline', async () => {
  const { send } = await protect({ timeout: { total: 100 }, retry: { backoff: () => 100 } });
  expect((await send(down)).error).toEqual(new Error('down'));
});

it('asks retryIf nothing about a call that was cancelled', async () => {
  jest.useFakeTimers();
  const retryIf = jest.fn(() => true);
  const caller = new AbortController();
  const call = track(
    compose(new RetryPolicy({ retryIf })).execute(never, { signal: caller.signal }),
  );
  caller.abort(new NotFoundException());
  await advance();
  expect([call.state, retryIf.mock.calls]).toEqual(['rejected', []]);
});

it('ends with its own failure, not the refusal of a breaker that it could not see', async () => {
  jest.useFakeTimers();
  const refusing = {
    intercept: (call, next) =>
      call.attempt > 1 ? Promise.reject(new CircuitOpenError('dep', 5)) : next(call),
  };
  const call = track(compose(new RetryPolicy({ backoff: () => 1 }), refusing).execute(down));
  await advance(100);
  expect(call.error).toEqual(new Error('down'));
});
