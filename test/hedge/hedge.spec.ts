import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  currentCall,
  Hedge,
  type HedgeOptions,
  Timeout,
} from 'nestjs-ballast';
import { lastValueFrom, map, Observable, take, timer, toArray } from 'rxjs';
import { bootService } from '../support/app.js';
import { advance, delay, never, seededRandom, track } from '../support/async.js';

const after = (ms: number, outcome: unknown) => () =>
  delay(ms).then(() => (outcome instanceof Error ? Promise.reject(outcome) : outcome));

async function hedging(options: HedgeOptions, maxConcurrent = 1000) {
  class Service {
    signals: AbortSignal[] = [];

    @Hedge(options)
    @CircuitBreaker({ name: 'gate', minimumCalls: 2 })
    @Bulkhead({ maxConcurrent })
    @Timeout({ total: '10s' })
    async run(...attempts: (() => unknown)[]) {
      const { signal, attempt } = currentCall();
      this.signals.push(signal);
      return (attempts[attempt - 1] ?? attempts[0])();
    }

    @Hedge(options)
    stream(): Observable<string> {
      const { attempt } = currentCall();
      return timer(attempt === 1 ? 70 : 10, 100).pipe(
        take(2),
        map((index) => `${attempt}.${index}`),
      );
    }
  }
  const booted = await bootService(Service);
  jest.useFakeTimers();
  return { ...booted, aborted: () => booted.service.signals.map(({ aborted }) => aborted) };
}

describe('@Hedge', () => {
  it('starts nothing more for a quick call', async () => {
    const { service, aborted } = await hedging({ delay: 50 });
    const call = track(service.run(after(49, 'first')));
    await advance(49);
    expect([call.value, aborted(), jest.getTimerCount()]).toEqual(['first', [false], 0]);
  });

  it('takes the first success, and cancels the losers without blaming the dependency', async () => {
    const { service, resilience, aborted, events } = await hedging({ delay: 50, maxHedges: 2 });
    const call = track(service.run(never, never, after(10, 'third')));
    await advance(110);
    expect([call.value, aborted()]).toEqual(['third', [true, true, false]]);
    expect(events).toMatchObject([
      { type: 'hedge', hedge: 1 },
      { type: 'hedge', hedge: 2 },
    ]);
    expect(resilience.circuitBreaker('gate').state).toBe('closed');
  });

  it('outwaits a failure while another attempt runs, but takes a 404 as the answer', async () => {
    const { service } = await hedging({ delay: 50 });
    const missing = new NotFoundException();
    const calls = [
      service.run(never, after(1, missing)),
      service.run(after(100, 'first'), after(1, new Error('down'))),
    ].map(track);
    await advance(100);
    expect([calls[0].error, calls[1].value]).toEqual([missing, 'first']);
  });

  it('is no retry: a failure before the delay ends the call', async () => {
    const { service } = await hedging({ delay: 50 });
    const call = track(service.run(after(10, new Error('down')), after(1, 'second')));
    await advance(100);
    expect([call.error.message, service.signals.length]).toEqual(['down', 1]);
  });

  it("reports the first attempt's failure rather than a hedge that was shed", async () => {
    const { service } = await hedging({ delay: 50 }, 1);
    const call = track(service.run(after(100, new Error('down'))));
    await advance(100);
    expect(call.error.message).toBe('down');
  });

  it('ends every attempt at the total timeout', async () => {
    const { service, aborted } = await hedging({ delay: 50 });
    const call = track(service.run(never));
    await advance(10_000);
    expect([call.error.code, aborted()]).toEqual(['TIMEOUT', [true, true]]);
  });

  it('spends a budget', async () => {
    const { service, events } = await hedging({
      delay: 50,
      budget: { percent: 10, minPerSecond: 0 },
    });
    for (let call = 0; call < 100; call++) track(service.run(after(100, 'slow')));
    await advance(100);
    expect(service.signals).toHaveLength(110);
    expect(events.filter(({ type }) => type === 'hedge-withheld')).toHaveLength(90);
  });

  it("runs a hedge in its caller's context", async () => {
    const caller = new AsyncLocalStorage<string>();
    const { service } = await hedging({ delay: 50 });
    const calls = ['a', 'b'].map((id) =>
      caller.run(id, () => track(service.run(never, () => caller.getStore()))),
    );
    await advance(50);
    expect(calls.map(({ value }) => value)).toEqual(['a', 'b']);
  });

  it('lets only the first Observable to emit flow', async () => {
    const { service } = await hedging({ delay: 50 });
    const values = track(lastValueFrom(service.stream().pipe(toArray())));
    await advance(500);
    expect(values.value).toEqual(['2.0', '2.1']);
  });

  it('learns its delay, and learns again when the dependency becomes three times slower', async () => {
    const { service, events } = await hedging({ delay: { percentile: 95 }, budget: false });
    const random = seededRandom(3);
    const hedgedShare = async (scale: number, seconds: number) => {
      events.length = 0;
      for (let call = 0; call < seconds * 20; call++) {
        track(service.run(() => delay(scale * (20 + 40 * random()))));
        await advance(50);
      }
      return events.length / (seconds * 20);
    };
    expect(await hedgedShare(1, 0.9)).toBe(0);
    expect(await hedgedShare(1, 40)).toBeLessThan(0.07);
    expect(await hedgedShare(3, 5)).toBeGreaterThan(0.1);
    await hedgedShare(3, 60);
    expect(await hedgedShare(3, 20)).toBeLessThan(0.07);
  });
});
