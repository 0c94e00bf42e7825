import { readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { context, metrics, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import { MemoryIdempotencyStore } from 'nestjs-ballast';
import { ResilienceOtelModule } from 'nestjs-ballast/otel';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import { RUNTIME } from '../../lib/nest/application/tokens.js';
import { boot } from '../support/app.js';
import { deferred, failure, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

import { prometheus, reset, Shop, start } from './shop.js';

describe('metrics', () => {
  it('counts calls, latency, retries, fallbacks and replays', async () => {
    const { shop, values } = await start();
    await Promise.all([shop.reviews(), shop.charge('a'), failure(shop.hang())]);
    await shop.charge('a');

    for (const outcome of ['degraded', 'success', 'replayed', 'timeout']) {
      expect((await values('resilience_calls_total', { outcome })).filter(Boolean)).toEqual([1]);
      expect(await values('resilience_call_duration_count', { outcome })).toEqual([1]);
    }
    const counted = async (labels) =>
      (await values('resilience_events_total', labels)).filter(Boolean);
    const hang = { method: 'Shop.hang' };
    expect(await values('resilience_call_duration_bucket', { ...hang, le: '0.01|60' })).toEqual([
      0, 1,
    ]);
    expect(
      await values('resilience_events_total', { type: 'retry', method: 'Shop.reviews' }),
    ).toEqual([2]);
    expect(await counted({ type: 'fallback', label: 'no-reviews' })).toEqual([1]);
    expect(await counted({ type: 'idempotent-replay' })).toEqual([1]);
    expect(await counted({ type: 'timeout', kind: 'attempt' })).toEqual([1]);
  });

  it('shows the loss and the return of the distributed state', async () => {
    let isDown = false;
    const answer = async () => (isDown ? Promise.reject(reset()) : 'OK');
    const { values } = await start({
      distributedState: new RedisDistributedState({ evalsha: answer, eval: answer }),
      presets: { dep: { bulkhead: { distributed: true } } },
    });
    const impairments = async () => (await values('resilience_impairments'))[0];
    isDown = true;
    await until(async () => (await impairments()) === 1);
    isDown = false;
    await until(async () => (await impairments()) === 0);
    for (const type of ['distributed-state-lost', 'distributed-state-restored']) {
      const labels = { type, policy: 'distributedState' };
      expect(await values('resilience_events_total', labels)).toEqual([1]);
    }
  });

  it('shows bulkhead use as it is now', async () => {
    const { shop, values } = await start();
    const use = async () =>
      (
        await Promise.all(
          ['active', 'queued', 'limit', 'saturated'].map((field) =>
            values(`resilience_bulkhead_${field}`, { policy: 'reports' }),
          ),
        )
      ).flat();
    const work = deferred();
    const calls = [1, 2, 3].map(() => shop.report(work.promise));
    expect(await use()).toEqual([2, 1, 2, 1]);
    work.resolve();
    await Promise.all(calls);
    expect(await use()).toEqual([0, 0, 2, 0]);
  });

  it('has as many series for 3,000 partitions as for one', async () => {
    const { shop, scrape, values } = await start();
    await failure(shop.hook('tenant-0'));
    const lines = (await scrape()).split('\n').length;
    for (let tenant = 1; tenant < 3000; tenant++) await failure(shop.hook(`tenant-${tenant}`));
    expect((await scrape()).split('\n')).toHaveLength(lines);
    expect(await scrape()).not.toMatch(/tenant|4242/);
    expect(await values('resilience_circuit_breaker_state', { state: 'open' })).toEqual([3000]);
  });

  it('stops showing an open breaker that an update removed', async () => {
    const { resilience, values } = await start({ presets: { pay: { circuitBreaker: true } } });
    const open = () => values('resilience_circuit_breaker_state', { policy: 'pay', state: 'open' });
    resilience.circuitBreaker('pay').trip();
    expect(await open()).toEqual([1]);
    resilience.update('pay', { circuitBreaker: false });
    expect(await open()).toEqual([0]);
  });

  it('counts a kind of event that it has never heard of', async () => {
    const { app, values } = await start();
    app.get(RUNTIME).services.emit({ type: 'novel', policy: 'p' });
    expect(await values('resilience_events_total', { type: 'novel' })).toEqual([1]);
  });

  it('finds a global provider that is set during boot, and counts once when imported twice', async () => {
    const { meterProvider, values } = await prometheus();
    afterTest(() => metrics.disable());
    class Sdk {
      onModuleInit() {
        metrics.setGlobalMeterProvider(meterProvider);
      }
    }
    const { app } = await boot({
      imports: [ResilienceOtelModule, ResilienceOtelModule.forRoot()],
      providers: [Shop, Sdk],
    });
    await app.get(Shop).charge('a');
    await app.close();
    expect((await values('resilience_calls_total')).filter(Boolean)).toEqual([1]);
  });

  it('refuses what is not a provider', () => {
    expect(() => ResilienceOtelModule.forRoot({ meterProvider: {} as any })).toThrow(
      'option "meterProvider" must be a MeterProvider',
    );
  });

  it('exports the metrics that the manual lists', async () => {
    const store = new MemoryIdempotencyStore();
    const { shop, scrape } = await start({ idempotency: { store } });
    await Promise.all([shop.reviews(), shop.charge('a'), failure(shop.hook('a'))]);
    await Promise.all([1, 2, 3].map(() => shop.report(Promise.resolve())));
    store.claim = () => Promise.reject(reset());
    await failure(shop.charge('b'));

    const manual = readFileSync('docs/operating.md', 'utf8');
    const listed = [...manual.matchAll(/`(resilience\.[a-z_.]+)`/g)].map(([, name]) =>
      name.replaceAll('.', '_'),
    );
    const exported = [...(await scrape()).matchAll(/^# TYPE (resilience\w+?)(_total)? /gm)].map(
      ([, name]) => name,
    );
    expect(exported.sort()).toEqual(listed.sort());
  });
});

describe('span events', () => {
  it('go on the span of the call that they belong to, without partitions or error text', async () => {
    context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
    afterTest(() => [context.disable(), trace.disable()]);
    const exporter = new InMemorySpanExporter();
    const tracer = new BasicTracerProvider({
      spanProcessors: [new SimpleSpanProcessor(exporter)],
    }).getTracer('test');
    const { shop } = await start();
    const traced = (name: string, work: () => Promise<unknown>) =>
      tracer.startActiveSpan(name, async (span) => {
        await work().catch(() => undefined);
        span.end();
      });
    await Promise.all([
      traced('reviews', () => shop.reviews()),
      traced('first', () => shop.hang()),
      traced('second', () => shop.hang()),
      traced('hook', () => shop.hook('acme')),
    ]);

    const spans = Object.fromEntries(
      exporter.getFinishedSpans().map(({ name, events }) => [name, events]),
    );
    const names = (span: string) => spans[span].map(({ name }) => name.replace('resilience.', ''));
    expect(names('reviews')).toEqual(['retry', 'retry', 'retry-exhausted', 'fallback']);
    expect([names('first'), names('second'), names('hook')]).toEqual([
      ['timeout'],
      ['timeout'],
      ['circuit-open'],
    ]);
    expect(spans.reviews[1].attributes).toEqual({
      'resilience.policy': 'Shop.reviews',
      'resilience.method': 'Shop.reviews',
      'resilience.attempt': 2,
      'resilience.delay_ms': 1,
      'error.type': 'ECONNRESET',
    });
    expect(
      JSON.stringify(
        Object.values(spans)
          .flat()
          .map(({ attributes }) => attributes),
      ),
    ).not.toMatch(/acme|4242/);
  });
});
