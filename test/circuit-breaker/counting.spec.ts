import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, NotFoundException } from '@nestjs/common';
import {
  BulkheadFullError,
  CircuitBreaker,
  type CircuitBreakerOptions,
  permanent,
} from 'nestjs-ballast';
import { abortError } from '../../lib/classify/errors.js';
import { Observable, throwError } from 'rxjs';
import { bootService, platforms, serve } from '../support/app.js';
import { advance, delay, never, track } from '../support/async.js';
import { logged } from '../support/logs.js';
import { after, down, protect, up } from '../support/protect.js';

/** Tells the three verdicts apart by what they do to a half-open breaker. */
async function verdictOn(error: unknown, options: CircuitBreakerOptions = {}) {
  const { send, state } = await protect({ circuitBreaker: { minimumCalls: 1, ...options } });
  await send(down);
  await advance(30_000);
  expect((await send(() => Promise.reject(error))).error).toBe(error);
  return { open: 'failure', closed: 'success', 'half-open': 'not counted' }[state()];
}

const touchy = { minimumCalls: 1, failureRateThreshold: 1 };

describe('what a breaker counts', () => {
  it.each([
    ['failure', { code: 'ECONNRESET' }],
    ['failure', { response: { status: 429 } }],
    ['failure', 'text'],
    ['success', new NotFoundException()],
    ['success', permanent(new Error('declined'))],
    ['not counted', new TypeError('oops')],
    ['not counted', { response: { status: 401 } }],
    ['not counted', new BulkheadFullError('other')],
    ['not counted', abortError('stop')],
  ])('is "%s" for %p', async (expected, error) => {
    expect(await verdictOn(error)).toBe(expected);
  });

  it.each([
    ['failure', new NotFoundException(), true],
    ['failure', new TypeError('oops'), true],
    ['success', { code: 'ECONNRESET' }, false],
    ['success', { code: 'ECONNRESET' }, undefined],
    ['not counted', abortError('stop'), true],
  ])('is "%s" for %p when recordIf says %p', async (expected, error, answer) => {
    const recordIf = (seen: Error) => (seen.message === 'down' || answer) as boolean;
    expect(await verdictOn(error, { recordIf })).toBe(expected);
  });

  it.each([
    () => {
      throw new Error('broken');
    },
    () => Promise.resolve(true),
  ])('falls back on the classifier when recordIf throws or is async', async (recordIf) => {
    expect(await verdictOn(new NotFoundException(), { recordIf: recordIf as never })).toBe(
      'success',
    );
    expect(logged(/recordIf failed/)).not.toEqual([]);
  });

  it('is each attempt, and opening ends the retries with the last error', async () => {
    const { start, runs } = await protect({
      retry: { attempts: 10, backoff: () => 100 },
      circuitBreaker: { minimumCalls: 3 },
    });
    const call = start(down);
    await advance(200);
    expect([runs(), call.error.message]).toEqual([3, 'down']);
  });

  it('is never its own bulkhead, or callers who leave', async () => {
    const { execute, state } = await protect({
      circuitBreaker: { ...touchy, recordIf: () => true },
      bulkhead: { maxConcurrent: 1, maxQueue: 9 },
    });
    const callers = new AbortController();
    const calls = Array.from({ length: 20 }, () => execute(after(10, up), callers.signal));
    callers.abort(new DOMException('their own timeout', 'TimeoutError'));
    await advance(100);
    expect(calls.every((call) => call.state === 'rejected')).toBe(true);
    expect(state()).toBe('closed');
  });

  it("is a failure of the user's own policy too", async () => {
    const { send, state } = await protect({
      circuitBreaker: touchy,
      policies: [{ intercept: down }],
    });
    await send(up);
    expect(state()).toBe('open');
  });

  it('is an Observable that fails, and not one that is left', async () => {
    @Injectable()
    class Feed {
      @CircuitBreaker({ name: 'feed', ...touchy })
      read(source: Observable<unknown>): Observable<unknown> {
        return source;
      }
    }
    const { service, resilience } = await bootService(Feed);
    jest.useFakeTimers();
    service.read(new Observable()).subscribe().unsubscribe();
    await advance();
    expect(resilience.circuitBreaker('feed').state).toBe('closed');
    service.read(throwError(() => new Error('down'))).subscribe({ error: () => undefined });
    await advance();
    expect(resilience.circuitBreaker('feed').state).toBe('open');
  });
});

describe('an attempt that is cut short', () => {
  it('is one failure under its own timeout, though it rejects later', async () => {
    const { start, state } = await protect({ circuitBreaker: { minimumCalls: 2 }, timeout: 10 });
    for (const expected of ['closed', 'open']) {
      start(after(50, down));
      await advance(100);
      expect(state()).toBe(expected);
    }
  });

  it.each([
    [500, 'open'],
    [501, 'closed'],
  ])('%i ms into an enclosing timeout of 1 s leaves it %s', async (ms, expected) => {
    const { service, resilience, state } = await protect(
      { circuitBreaker: touchy },
      { presets: { outer: { timeout: '1s' } } },
    );
    const call = track(resilience.preset('outer').execute(after(ms, () => service.call(never))));
    await advance(1000);
    expect([call.error.code, state()]).toEqual(['TIMEOUT', expected]);
  });

  it.each([
    [{ total: '1s' }, true, 'open'],
    [{ total: '1s' }, false, 'closed'],
    [{ attempt: '1s' }, false, 'closed'],
  ])('by %j, with recordIf saying %p, leaves it %s', async (timeout, answer, expected) => {
    const { start, state } = await protect({
      circuitBreaker: { ...touchy, recordIf: () => answer },
      timeout,
    });
    start(never);
    await advance(1000);
    expect(state()).toBe(expected);
  });

  it('is not counted if it never left the queue', async () => {
    const { start, state, runs } = await protect({
      circuitBreaker: touchy,
      outboundRateLimit: { limit: 9, interval: '1s' },
      bulkhead: { maxConcurrent: 1, maxQueue: 1 },
      timeout: { total: '1s' },
    });
    start(after(900, up));
    const queued = start(never);
    await advance(1000);
    expect([runs(), queued.error.code, state()]).toEqual([2, 'TIMEOUT', 'closed']);
  });

  it.each([
    [100, 'closed'],
    [101, 'open'],
  ])('by its caller after %i ms, with slow calls over 100, leaves it %s', async (ms, expected) => {
    const { execute, state } = await protect({
      circuitBreaker: { ...touchy, slowCall: { duration: 100 } },
    });
    const caller = new AbortController();
    execute(never, caller.signal);
    await advance(ms);
    caller.abort();
    await advance();
    expect(state()).toBe(expected);
  });

  it.each(platforms)("by a client's deadline is not a failure, on %s", async (platform) => {
    @Controller()
    class Slow {
      @Get()
      @CircuitBreaker({ name: 'slow', ...touchy })
      async read() {
        await delay(1);
        return never();
      }
    }
    const { get, resilience } = await serve(platform, { controllers: [Slow] });
    expect((await get('/', { headers: { 'x-request-timeout-ms': '50' } })).status).toBe(504);
    expect(resilience.circuitBreaker('slow').state).toBe('closed');

    resilience.circuitBreaker('slow').trip();
    const refused = await get('/');
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([503, '30']);
  });
});
