import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import { Bulkhead, CircuitBreaker, Fallback, Retry, Timeout } from 'nestjs-ballast';
import { filter, map, share, take, tap } from 'rxjs';
import { ApplicationServices } from '../../lib/context/services.js';
import { bootService } from '../support/app.js';
import { advance, failure, never } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged, logs } from '../support/logs.js';

const down = new Error('down');
const boom = () => {
  throw new Error('boom');
};

@Injectable()
class Backend {
  @Fallback({ value: 'cached' })
  @Retry({ attempts: 2, backoff: () => 0 })
  async read() {
    throw down;
  }

  @Fallback({ value: 'later' })
  @CircuitBreaker({
    name: 'hooks',
    minimumCalls: 1,
    openDuration: '1h',
    partitionBy: (tenant) => tenant,
  })
  @Bulkhead({ maxConcurrent: 1 })
  @Timeout('1s')
  async hook(_tenant: string, error: unknown = down) {
    throw error;
  }

  @Timeout(10)
  async hang() {
    await never();
  }

  @Timeout('10s')
  async outer() {
    await this.hang();
  }

  @Timeout('1m')
  async page() {
    await new Promise((resolve) => setTimeout(resolve, 20_000));
    return 'paged';
  }
}

describe('events', () => {
  it('reach events$ of their own application, and the diagnostics channel', async () => {
    const [{ service, events }, other] = [await bootService(Backend), await bootService(Backend)];
    const published: unknown[] = [];
    const listener = (event: unknown) => published.push(event);
    subscribe('nestjs-ballast', listener);
    afterTest(() => unsubscribe('nestjs-ballast', listener));
    await service.read();
    const names = { policy: 'Backend.read', method: 'Backend.read', error: down };
    expect(events).toEqual([
      { type: 'retry', attempt: 1, delayMs: 0, ...names },
      { type: 'retry-exhausted', attempts: 2, ...names },
      { type: 'fallback', label: 'fallback', ...names },
    ]);
    expect([published, other.events]).toEqual([events, []]);
  });

  it.each<[string, (events$: any) => unknown]>([
    ['a callback', (events$) => events$.subscribe(boom)],
    ['an async callback', (events$) => events$.subscribe(async () => boom())],
    [
      'a callback after operators',
      (events$) => events$.pipe(filter(Boolean), map(String), share()).subscribe({ next: boom }),
    ],
    ['an operator', (events$) => events$.pipe(tap(boom)).subscribe()],
    ['an error callback', (events$) => events$.pipe(tap(boom)).subscribe({ error: boom })],
    ['a complete callback', (events$) => events$.pipe(take(1)).subscribe({ complete: boom })],
  ])('survive %s that throws', async (_, listen) => {
    const { service, resilience } = await bootService(Backend);
    jest.useFakeTimers();
    listen(resilience.events$);
    const later: unknown[] = [];
    resilience.events$.subscribe((event) => later.push(event));
    expect(await service.read()).toBe('cached');
    await advance(1); // rxjs would rethrow from a timer.
    expect(later).toHaveLength(3);
    expect(logged(/listener threw: "boom"/)).toHaveLength(1);
  });

  it('stop at unsubscribe', async () => {
    const { service, resilience } = await bootService(Backend);
    const listener = jest.fn();
    resilience.events$.pipe(map(String)).subscribe(listener).unsubscribe();
    await service.read();
    expect(listener).not.toHaveBeenCalled();
  });

  it('do not bind what a listener starts to the failing call', async () => {
    const { service, resilience } = await bootService(Backend);
    jest.useFakeTimers();
    let page: Promise<string> | undefined;
    resilience.events$.pipe(take(1)).subscribe(() => (page = service.page()));
    void failure(service.outer());
    await advance(21_000);
    expect(await page).toBe('paged');
  });
});

describe('the log', () => {
  async function start() {
    const booted = await bootService(Backend);
    jest.useFakeTimers();
    logs.length = 0;
    return booted;
  }

  it('tells of an outage across 5,000 partitions in a few lines, with their count', async () => {
    const { service } = await start();
    for (let tenant = 0; tenant < 5000; tenant += 2) {
      await Promise.all([service.hook(`t${tenant}`), service.hook('crowded')]);
      await service.hook(`t${tenant + 1}`);
    }
    await advance(30_000);
    expect(logs.length).toBeLessThanOrEqual(6);
    expect(logs.at(-1)).toBe(
      'warn: Circuit breaker hooks for "t4999" opened (failures): 100% of 1 calls failed, and the last failure was Error, "down" (and 4996 more since the last such line)',
    );
    await service.hook('t0');
    expect(logs.at(-1)).toMatch(/Backend.hook is degraded \(fallback\) after .* \(and 7499 more/);
  });

  it('ends on the true state of a breaker that flaps', async () => {
    const breaker = (await start()).resilience.circuitBreaker('hooks', 'a');
    for (let flap = 0; flap < 50; flap++) {
      breaker.trip();
      breaker.reset();
    }
    await advance(30_000);
    expect(logs).toHaveLength(4);
    expect(logs.at(-1)).toMatch(/^log: Circuit breaker hooks for "a" closed/);
  });

  it('stays short when hundreds of methods degrade, and still reports a bug', async () => {
    const services = new ApplicationServices();
    for (let call = 0; call < 3000; call++) {
      const policy = `Service.method${call % 300}`;
      services.emit({ type: 'fallback', policy, method: policy, label: 'fallback', error: down });
    }
    expect(logs).toHaveLength(21);
    expect(logs.at(-1)).toMatch(/More policies are in trouble/);
    services.log.fault('A listener threw', down);
    expect(logs.at(-1)).toBe('error: A listener threw: "down"');
  });

  it('keeps text from outside short and on one line', async () => {
    const { service } = await start();
    await service.hook('a\nb', new Error(`x\n${'y'.repeat(10_000)}`));
    expect(logs).toHaveLength(2);
    for (const line of logs) expect(line).toMatch(/^.{1,400}$/);
  });

  it.each([
    [new Error('other side closed'), 'other side closed'],
    [Object.assign(new AggregateError([]), { code: 'ECONNREFUSED' }), 'ECONNREFUSED'],
  ])('names the innermost cause: %s', async (root, text) => {
    const { service } = await start();
    await service.hook('a', new Error('fetch failed', { cause: new Error('x', { cause: root }) }));
    expect(logs.at(-1)).toBe(
      `warn: Backend.hook is degraded (fallback) after "fetch failed", caused by "${text}"`,
    );
  });

  it('reports a bug behind a fallback as an error', async () => {
    const { service } = await start();
    await service.hook('a', new TypeError('x is not a function'));
    expect(logs).toEqual([
      'error: Backend.hook fell back on what looks like a bug: "x is not a function"',
    ]);
  });

  it('fails no call when the logger throws', async () => {
    const { service } = await start();
    Logger.overrideLogger({ log: boom, warn: boom, error: boom });
    expect(await service.hook('a')).toBe('later');
  });
});
