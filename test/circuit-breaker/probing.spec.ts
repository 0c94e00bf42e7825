import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { CircuitBreaker } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, deferred, delay, failure, never } from '../support/async.js';
import { after, down, halfOpen, protect, up } from '../support/protect.js';

describe('a half-open breaker', () => {
  it('is announced by the clock, with no traffic', async () => {
    const { events } = await halfOpen();
    expect(events.map(({ type }) => type)).toEqual(['circuit-open', 'circuit-half-open']);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('admits one of 100 callers and rejects the rest at once', async () => {
    const { start, runs, state } = await halfOpen();
    const calls = Array.from({ length: 100 }, () => start(after(10, up)));
    await advance();
    expect(runs()).toBe(2);
    expect(calls.filter(({ error }) => error?.code === 'CIRCUIT_OPEN')).toHaveLength(99);
    await advance(10);
    expect(state()).toBe('closed');
  });

  it('closes when all of halfOpenMaxCalls succeed, and opens on one failure', async () => {
    const { send, state } = await halfOpen({ halfOpenMaxCalls: 3 });
    await send(up, 2);
    await send(down);
    expect(state()).toBe('open');
    await advance(1000);
    await send(up, 2);
    expect(state()).toBe('half-open');
    await send(up);
    expect(state()).toBe('closed');
  });

  it('closes on a permanent error, which is an answer', async () => {
    const { send, state } = await halfOpen();
    await send(() => Promise.reject(new NotFoundException()));
    expect(state()).toBe('closed');
  });

  it('opens again on a slow probe', async () => {
    const { start, state } = await halfOpen({ slowCall: { duration: 50 } });
    start(after(51, up));
    await advance(51);
    expect(state()).toBe('open');
  });

  it('takes the permit back from a cancelled probe, and from a bug', async () => {
    const { execute, send, state } = await halfOpen();
    const caller = new AbortController();
    execute(never, caller.signal);
    caller.abort();
    await advance();
    expect((await send(() => Promise.reject(new TypeError('x')))).error.name).toBe('TypeError');
    expect(state()).toBe('half-open');
    expect((await send(up)).value).toBe('ok');
  });

  it('lets another probe in once one has hung for openDuration', async () => {
    const { send } = await halfOpen();
    await send(never);
    await advance(999);
    expect((await send(up)).error.code).toBe('CIRCUIT_OPEN');
    await advance(1);
    expect((await send(up)).value).toBe('ok');
  });

  it('grows openDuration up to maxDelay, and starts over once closed', async () => {
    const { send } = await halfOpen({ openDuration: { delay: '1s', factor: 3, maxDelay: '20s' } });
    for (const expected of [3000, 9000, 20_000, 20_000]) {
      expect((await send(down, 2)).error.retryAfterMs).toBe(expected);
      await advance(expected);
    }
    await send(up);
    expect((await send(down, 2)).error.retryAfterMs).toBe(1000);
  });

  it('treats nested calls as part of the probe, and nobody else', async () => {
    @Injectable()
    class Api {
      @CircuitBreaker({ name: 'api', minimumCalls: 1, openDuration: '1s' })
      async outer(work: () => unknown) {
        await delay(10);
        return Promise.all([this.inner(work), this.inner(work)]);
      }
      @CircuitBreaker('api')
      async inner(work: () => unknown) {
        return work();
      }
    }
    const { service, resilience } = await bootService(Api);
    jest.useFakeTimers();
    await failure(service.inner(down));
    await advance(1000);
    const probe = service.outer(after(10, up));
    await advance(15);
    expect((await failure(service.inner(up))).code).toBe('CIRCUIT_OPEN');
    await advance(5);
    expect(await probe).toEqual(['ok', 'ok']);
    expect(resilience.circuitBreaker('api').state).toBe('closed');
  });
});

describe('a result from before a transition', () => {
  it.each([up, down])('leaves an open breaker and its cooldown alone', async (outcome) => {
    const { start, send } = await protect({ circuitBreaker: { minimumCalls: 1 } });
    start(after(10_000, outcome));
    await send(down);
    await advance(10_000);
    expect((await send(up)).error.retryAfterMs).toBe(20_000);
  });

  it('does not open a breaker that a later probe has closed', async () => {
    const { send, state } = await halfOpen();
    const hung = deferred();
    await send(() => hung.promise);
    await advance(1000);
    await send(up);
    hung.reject(new Error('late'));
    await advance();
    expect(state()).toBe('closed');
  });
});

describe('trip and reset', () => {
  it('keeps it open until reset, even against a probe in flight', async () => {
    const { start, send, state, resilience, events } = await halfOpen();
    const breaker = resilience.circuitBreaker('dep');
    start(after(10, up));
    breaker.trip();
    breaker.trip();
    await advance(86_400_000);
    expect((await send(up)).error.code).toBe('CIRCUIT_OPEN');
    breaker.reset();
    breaker.reset();
    expect(state()).toBe('closed');
    expect(events.slice(2).filter(({ type }) => type !== 'circuit-rejected')).toEqual([
      { type: 'circuit-open', policy: 'dep', reason: 'manual' },
      { type: 'circuit-closed', policy: 'dep' },
    ]);
  });

  it('may be reset by a listener of its opening', async () => {
    const { send, state, resilience } = await protect({ circuitBreaker: { minimumCalls: 1 } });
    resilience.events$.subscribe(({ type }) => {
      if (type === 'circuit-open') resilience.circuitBreaker('dep').reset();
    });
    await send(down);
    await advance(60_000);
    expect(state()).toBe('closed');
  });
});
