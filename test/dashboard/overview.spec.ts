import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import type { ResilienceModuleOptions } from 'nestjs-ballast';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { overview } from '../../lib/dashboard/overview.js';
import { Recorder } from '../../lib/dashboard/recorder.js';
import { boot } from '../support/app.js';
import { advance, deferred, delay, never } from '../support/async.js';
import { anyone, Backends, fail, presets, succeed, times } from './fixtures.js';

async function watch(options: ResilienceModuleOptions = { presets }) {
  const imports = [ResilienceDashboardModule.forRoot({ guard: anyone })];
  const { app, resilience } = await boot({ imports, providers: [Backends] }, options);
  const view = (filter = '') => overview(app.get(Recorder), false, filter);
  const dependency = (name: string, filter?: string) =>
    view(filter).dependencies.find((it) => it.name === name)!;
  return { app, resilience, view, dependency, backends: app.get(Backends) };
}

beforeEach(() => {
  jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate', 'queueMicrotask'] });
});

describe('the dashboard’s data', () => {
  it('groups methods by dependency, and lists a preset once it is called', async () => {
    const { dependency, resilience } = await watch();
    const names = () => dependency('payments').methods.map(({ name }) => name);
    expect(names().sort()).toEqual(['Backends.charge', 'Backends.refund']);
    await resilience.preset('payments').execute(() => 1);
    expect(names()).toContain('payments');
  });

  it('puts the worst first, then timeouts that do not fit', async () => {
    const { view, backends, resilience } = await watch();
    const order = () => view().dependencies.map(({ name, health }) => `${name} ${health}`);
    expect(order()).toEqual([
      'Backends.search idle',
      'archive idle',
      'payments idle',
      'tenants idle',
    ]);
    await backends.store();
    resilience.circuitBreaker('tenants', 'acme').trip();
    resilience.circuitBreaker('payments').trip();
    expect(order()).toEqual([
      'payments failing',
      'tenants degraded',
      'Backends.search idle',
      'archive healthy',
    ]);
  });

  it('counts calls by interval, with nobody watching, and forgets after five minutes', async () => {
    const { dependency, backends, view } = await watch();
    const traffic = () => dependency('archive').methods[0]!.traffic;
    await times(2, () => backends.store());
    await advance(5000);
    await times(1, () => backends.store(fail));
    await times(1, () => backends.store(() => Promise.reject(new NotFoundException())));
    await advance(5000);
    await times(4, () => backends.store());
    expect(traffic().history).toEqual({ ok: [2, 1, 3], failed: [0, 1, 0], rejected: [0, 0, 1] });
    await advance(5000);
    expect(traffic().recent).toMatchObject({ ok: 4, failed: 1, rejected: 1 });
    await advance(3_600_000);
    expect(traffic().history).toEqual({});
    expect(view()).toMatchObject({ intervals: 60, recentMs: 10_000 });
  });

  it('shows a fallback only while it answers', async () => {
    const { dependency, backends, resilience } = await watch();
    const fallbacks = () => dependency('payments').methods.flatMap((it) => it.fallbacks);
    resilience.circuitBreaker('payments').trip();
    await backends.charge();
    resilience.circuitBreaker('payments').reset();
    expect([dependency('payments').health, fallbacks()]).toEqual(['degraded', ['pay-later']]);
    await advance(15_000);
    expect([dependency('payments').health, fallbacks()]).toEqual(['idle', []]);
  });

  it('says why a breaker is open, for how long, and when it probes', async () => {
    const { dependency, backends, resilience } = await watch();
    const circuit = () => dependency('tenants').breaker!.states[0];
    await times(1, () => backends.sync('acme', fail));
    await advance(10_000);
    expect(circuit()).toMatchObject({ reason: 'failures', openForMs: 10_000, probeInMs: 20_000 });
    await advance(20_000);
    expect(circuit()).toMatchObject({ state: 'half-open', probeInMs: undefined });
    await times(1, () => backends.sync('acme', fail));
    expect(circuit()).toMatchObject({ reason: 'probe-failed', openForMs: 30_000 });
    resilience.circuitBreaker('tenants', 'acme').trip();
    expect(circuit()).toMatchObject({ reason: 'manual', probeInMs: undefined });
    resilience.circuitBreaker('tenants', 'acme').reset();
    expect(circuit()).toEqual({ partition: 'acme', state: 'closed' });
  });

  it('shows a bulkhead’s use', async () => {
    const { dependency, backends } = await watch();
    const gate = deferred();
    const calls = times(3, () => backends.store(() => gate.promise));
    await advance();
    expect(dependency('archive')).toMatchObject({
      health: 'degraded',
      bulkheads: [{ states: [{ active: 2, queued: 1, limit: 2, saturated: true }] }],
    });
    gate.resolve();
    await calls;
  });

  it('sends ten of 10,000 partitions: the worst, or those asked for', async () => {
    const { dependency, resilience, view } = await watch();
    for (let id = 0; id < 10_000; id++) resilience.circuitBreaker('tenants', `Shop-${id}`).trip();
    for (let id = 0; id < 9997; id++) resilience.circuitBreaker('tenants', `Shop-${id}`).reset();
    const sent = (filter?: string) =>
      dependency('tenants', filter).breaker!.states.map(({ partition }) => partition);

    expect(dependency('tenants').breaker).toMatchObject({ total: 10_000, troubled: 3 });
    expect(sent()).toHaveLength(10);
    expect(sent().slice(0, 3)).toEqual(['Shop-9997', 'Shop-9998', 'Shop-9999']);
    expect(sent(' shop-4711 ')).toEqual(['Shop-4711']);
    expect(sent('shop-9').slice(0, 2)).toEqual(['Shop-9', 'Shop-9997']);
    expect(JSON.stringify(view()).length).toBeLessThan(10_000);
  });

  it('suggests a timeout from enough healthy calls, and never from cut ones', async () => {
    const { dependency, resilience } = await watch({
      presets: { ...presets, api: { timeout: '2s' } },
    });
    const latency = () => dependency('api').methods[0]!.latency;
    const run = async (count: number, work: () => Promise<unknown>) => {
      const calls = times(count, () => resilience.preset('api').execute(work));
      await advance(2000);
      await calls;
    };
    expect(latency()).toBeUndefined();
    await run(90, () => delay(40));
    expect(latency()?.suggestion).toBe('few-calls');
    await run(10, () => delay(170));
    expect(latency()).toMatchObject({ timeout: { ms: 2000, kind: 'attempt' }, suggestion: 400 });
    expect(latency()!.p50 / 40).toBeCloseTo(1.03, 1);
    expect(latency()!.p99 / 170).toBeCloseTo(1.03, 1);
    await run(10, fail);
    expect(latency()?.suggestion).toBe('unhealthy');
    await run(10, never);
    expect(latency()?.suggestion).toBe('cut-off');
  });

  it('gives no figure or advice from quick failures, or from long ago', async () => {
    const { dependency, backends } = await watch();
    const latency = () => dependency('archive').methods[0]!.latency;
    for (let n = 0; n < 150; n++) await times(1, () => backends.store(fail));
    expect(latency()).toBeUndefined();
    await backends.store();
    expect(latency()?.p50).toBeLessThan(1);
    await advance(20_000);
    expect(latency()).toBeUndefined();
  });

  it('has a dependency failing since one time, through probes and a trip', async () => {
    const { dependency, resilience } = await watch({
      presets: { ...presets, api: { circuitBreaker: { minimumCalls: 1 } } },
    });
    const refuse = () =>
      Promise.reject(Object.assign(new Error('secret'), { code: 'ECONNREFUSED' }));
    await times(1, () => resilience.preset('api').execute(refuse));
    await advance(31_000);
    expect(dependency('api')).toMatchObject({ health: 'failing', cause: { sinceMs: 31_000 } });
    await times(1, () => resilience.preset('api').execute(refuse));
    resilience.circuitBreaker('api').trip();
    await advance(1000);
    expect(dependency('api')).toMatchObject({
      cause: { sinceMs: 32_000, errors: [{ name: 'ECONNREFUSED', count: 1 }] },
      timeline: [
        { text: expect.stringMatching('by hand') },
        { text: expect.stringMatching('100% of 1 calls') },
      ],
    });
    expect(JSON.stringify(dependency('api'))).not.toMatch('secret');
  });

  it('shows failures that retries hide', async () => {
    const { dependency, backends } = await watch();
    const work = jest.fn(succeed).mockImplementationOnce(fail);
    const calls = times(5, () => backends.search(work));
    await advance(200);
    await calls;
    const search = () => dependency('Backends.search');
    expect(search()).toMatchObject({
      health: 'degraded',
      methods: [{ traffic: { recent: { ok: 5, failed: 0 }, recentRetries: 1 } }],
    });
    await advance(15_000);
    expect(search()).toMatchObject({
      health: 'idle',
      methods: [{ traffic: { recentRetries: 0 } }],
    });
  });

  it('measures against what a learnt timeout has come to', async () => {
    const { dependency, resilience } = await watch({
      presets: { ...presets, api: { timeout: { attempt: { min: '300ms', max: '5s' } } } },
    });
    for (let round = 0; round < 5; round++) {
      const calls = times(200, () => resilience.preset('api').execute(() => delay(10)));
      await advance(2000);
      await calls;
    }
    expect(dependency('api').methods[0]!.latency).toMatchObject({
      timeout: { ms: 300, kind: 'learnt' },
      suggestion: 'learnt',
    });
  });

  it('follows a live update', async () => {
    const { dependency, resilience } = await watch();
    const misfits = () => dependency('payments').methods[0]!.misfits;
    expect(misfits()).toEqual([]);
    resilience.update('payments', { timeout: { total: '5s' } });
    expect(misfits()).toEqual([{ what: 'attempt', needsMs: 20_000, totalMs: 5000 }]);
  });

  it('stops sampling when the application closes', async () => {
    const { app } = await watch();
    const recorder = app.get(Recorder);
    await app.close();
    await advance(60_000);
    expect(recorder.intervals).toBe(1);
  });
});
