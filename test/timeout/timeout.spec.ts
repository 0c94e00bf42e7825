import { getEventListeners } from 'node:events';
import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import {
  Bulkhead,
  compose,
  currentCall,
  detach,
  Fallback,
  ResilienceTimeoutError,
  Retry,
  Signal,
  Timeout,
  TimeoutPolicy,
} from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, deferred, delay, failure, never, track } from '../support/async.js';

type Work = () => unknown;

class Service {
  @Timeout(100)
  async quick(work: Work): Promise<any> {
    return work();
  }

  @Timeout('10s')
  async patient(work: Work, @Signal() _signal?: AbortSignal): Promise<any> {
    return work();
  }

  @Retry({ attempts: 5, backoff: { delay: 40, factor: 1, jitter: 'none' } })
  async retried(work: Work): Promise<any> {
    return work();
  }

  @Bulkhead({ maxConcurrent: 1, maxQueue: 5 })
  async queued(work: Work): Promise<any> {
    return work();
  }

  @Fallback((_error, _work, fallback: Work) => fallback())
  @Retry({ attempts: 10, backoff: { delay: 0 } })
  @Timeout({ attempt: 100, total: 250 })
  async layered(work: Work, _fallback: Work): Promise<any> {
    return work();
  }
}

let service: Service;
beforeEach(() => {
  jest.useFakeTimers();
  service = new Service();
});

describe('@Timeout', () => {
  it('releases the caller at the deadline, though the method ignores its signal', async () => {
    let signal!: AbortSignal;
    const call = track(service.quick(() => ((signal = currentCall().signal), never())));
    await advance(99);
    expect([call.state, signal.aborted]).toEqual(['pending', false]);
    await advance(1);
    expect(call.error).toBeInstanceOf(ResilienceTimeoutError);
    expect(call.error).toMatchObject({ code: 'TIMEOUT', policy: 'Service.quick', started: true });
    expect(signal.reason).toBe(call.error);
  });

  it('aborts only the signal of the call that timed out', async () => {
    const signals: AbortSignal[] = [];
    const hang = () => (signals.push(currentCall().signal), never());
    track(service.quick(hang));
    await advance(50);
    track(service.quick(hang));
    await advance(50);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
  });

  it('never aborts after a success, even when the caller later does', async () => {
    const caller = new AbortController();
    const signal = await service.patient(() => currentCall().signal, caller.signal);
    caller.abort();
    await advance(20_000);
    expect(signal.aborted).toBe(false);
  });

  it('gives an aborted signal to a method that first reads it too late', async () => {
    let aborted;
    track(service.quick(() => delay(150).then(() => (aborted = currentCall().signal.aborted))));
    await advance(150);
    expect(aborted).toBe(true);
  });

  it('bounds all attempts by the total, and lets only the fallback run past it', async () => {
    const attempts: [number, number][] = [];
    const hang = () => (attempts.push([currentCall().attempt, currentCall().remainingMs]), never());
    const fallback = () => delay(500).then(() => currentCall().signal.aborted);
    const call = track(service.layered(hang, fallback));
    await advance(750);
    expect(attempts).toEqual([
      [1, 100],
      [2, 100],
      [3, 50],
    ]);
    expect(call.value).toBe(false);
  });

  it('settles once when the method rejects after its timeout', async () => {
    const fallback = jest.fn(() => 'instead');
    class Late {
      @Fallback(fallback)
      @Timeout(10)
      async run() {
        await delay(50);
        throw new Error('late');
      }
    }
    jest.useRealTimers();
    const { service, events } = await bootService(Late);
    jest.useFakeTimers();
    const call = track(service.run());
    await advance(100);
    expect(call.value).toBe('instead');
    expect(fallback).toHaveBeenCalledTimes(1);
    expect(events).toMatchObject([
      { type: 'timeout', policy: 'Late.run', kind: 'attempt', timeoutMs: 10 },
      { type: 'fallback' },
    ]);
  });

  it("releases the caller from a user's policy that hangs", async () => {
    const call = track(compose(new TimeoutPolicy(10), { intercept: never }).execute(() => 1));
    await advance(10);
    expect(call.error).toMatchObject({ code: 'TIMEOUT', started: false });
  });
});

describe('nested deadlines', () => {
  it('end an inner call that is running', async () => {
    let inner, signal, remainingMs;
    const hang = () => (({ signal, remainingMs } = currentCall()), never());
    track(service.quick(() => ((inner = track(service.patient(hang))), never())));
    await advance(100);
    expect(remainingMs).toBe(100);
    expect(signal.aborted).toBe(true);
    expect(inner.error).toMatchObject({ code: 'TIMEOUT', started: true });
  });

  it('end an inner call that is queued, which then never runs', async () => {
    const holder = deferred();
    const work = jest.fn();
    let inner;
    track(service.queued(() => holder.promise));
    track(service.quick(() => ((inner = track(service.queued(work))), never())));
    await advance(100);
    holder.resolve();
    await advance();
    expect(inner.error).toMatchObject({ code: 'TIMEOUT', started: false });
    expect(work).not.toHaveBeenCalled();
  });

  it('keep an inner retry from waiting past them', async () => {
    const down = new Error('down');
    const work = jest.fn(() => Promise.reject(down));
    const call = track(service.quick(() => service.retried(work)));
    await advance(80);
    expect(work).toHaveBeenCalledTimes(3);
    expect(call.error).toBe(down);
  });

  it('bind a fallback, and let none start once they have passed', async () => {
    const fallback = jest.fn(never);
    let inner;
    track(
      service.quick(() =>
        delay(50).then(() => ((inner = track(service.layered(never, fallback))), never())),
      ),
    );
    await advance(100);
    expect(inner.error.code).toBe('TIMEOUT');
    expect(fallback).not.toHaveBeenCalled();
  });

  it('refuse a call that a timed-out method makes later, unless it is detached', async () => {
    let bound, free;
    track(
      service.quick(async () => {
        await delay(200);
        bound = track(service.patient(() => 'ran'));
        free = track(detach(() => service.patient(() => 'ran')));
      }),
    );
    await advance(200);
    expect(bound.error).toMatchObject({ code: 'TIMEOUT', started: false });
    expect(free.value).toBe('ran');
  });

  it('bind nothing that a finished call left running', async () => {
    let started, later;
    await service.quick(() => {
      started = track(service.patient(() => delay(500).then(() => currentCall().remainingMs)));
      later = track(delay(500).then(() => currentCall().remainingMs));
    });
    await advance(500);
    expect([started.value, later.value]).toEqual([9500, Infinity]);
  });

  it('pass what a finished inner call left running to the call around it', async () => {
    let leftover;
    track(
      service.quick(async () => {
        await service.retried(() => void (leftover = track(service.patient(never))));
        return never();
      }),
    );
    await advance(100);
    expect(leftover.error.code).toBe('TIMEOUT');
  });
});

describe('@Signal', () => {
  it("passes the attempt's signal, and lets the caller's cancel the call", async () => {
    class Client {
      @Timeout('1s')
      async get(seen: AbortSignal[], @Signal() signal?: AbortSignal) {
        seen.push(signal!);
        return never();
      }
    }
    const seen: AbortSignal[] = [];
    const caller = new AbortController();
    const calls = [track(new Client().get(seen)), track(new Client().get(seen, caller.signal))];
    caller.abort('enough');
    await advance();
    expect(seen.map(({ reason }) => reason)).toEqual([undefined, 'enough']);
    expect(calls.map(({ error }) => error)).toEqual([undefined, 'enough']);
  });

  it('does not run the method under a signal that has already aborted', async () => {
    const work = jest.fn();
    expect((await failure(service.patient(work, AbortSignal.abort()))).name).toBe('AbortError');
    expect(work).not.toHaveBeenCalled();
  });

  it('leaves no listener or timer after 1,000 calls under one signal', async () => {
    const { signal } = new AbortController();
    const calls = Array.from({ length: 1000 }, () => service.patient(() => delay(1), signal));
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await advance(1);
    await Promise.all(calls);
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('refuses an argument that is no signal', async () => {
    const error = await failure(service.patient(() => 1, 'oops' as any));
    expect(error.message).toMatch(/Service\.patient.*@Signal/);
  });
});

describe('currentCall', () => {
  it('is inert outside a call, but never gives a constant key', () => {
    const { signal, attempt, remainingMs, recovered, idempotencyKey } = currentCall();
    expect([signal.aborted, attempt, remainingMs, recovered]).toEqual([false, 1, Infinity, false]);
    expect(idempotencyKey('charge')).not.toBe(currentCall().idempotencyKey('charge'));
  });

  it('keeps a downstream key through the attempts of the outermost call', async () => {
    const keys: string[] = [];
    const failOnce = () =>
      service.quick(() => {
        if (keys.push(currentCall().idempotencyKey('charge')) % 2) throw new Error('down');
      });
    for (let call = 0; call < 2; call++) {
      track(service.retried(failOnce));
      await advance(40);
    }
    expect(keys).toEqual([keys[0], keys[0], keys[2], keys[2]]);
    expect(keys[0]).not.toBe(keys[2]);
  });
});
