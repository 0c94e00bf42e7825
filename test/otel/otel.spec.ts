import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { once } from 'node:events';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { context, metrics, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import {
  Bulkhead,
  CircuitBreaker,
  Coalesce,
  Fallback,
  Idempotent,
  MemoryIdempotencyStore,
  OutboundRateLimit,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { ResilienceOtelModule } from 'nestjs-ballast/otel';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import { RUNTIME } from '../../lib/nest/application/tokens.js';
import { boot } from '../support/app.js';
import { deferred, failure, never, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

const reset = () => Object.assign(new Error('card 4242'), { code: 'ECONNRESET' });

@Injectable()
class Shop {
  @Fallback({ value: [] }, { label: 'no-reviews' })
  @Retry({ attempts: 3, backoff: () => 1 })
  async reviews() {
    throw reset();
  }

  @Idempotent({ key: (id: string) => id })
  async charge(id: string) {
    return id;
  }

  @Coalesce({ key: () => 1 })
  @OutboundRateLimit({ limit: 1, interval: '1s' })
  async rate() {}

  @Timeout(20)
  async hang() {
    await never();
  }

  @CircuitBreaker({ name: 'hooks', minimumCalls: 1, partitionBy: (tenant) => tenant })
  async hook(_tenant: string) {
    throw reset();
  }

  @Bulkhead({ name: 'reports', maxConcurrent: 2, maxQueue: 1 })
  async report(work: Promise<void>) {
    await work;
  }
}

async function prometheus() {
  const exporter = new PrometheusExporter({ preventServerStart: true });
  const meterProvider = new MeterProvider({ readers: [exporter] });
  const server = createServer((request, response) =>
    exporter.getMetricsRequestHandler(request, response),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  afterTest(() => Promise.all([meterProvider.shutdown(), once(server.close(), 'close')]));
  const scrape = async () =>
    (await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}`)).text();
  /** The values of the series with this name whose labels match these patterns. */
  const values = async (name: string, labels: Record<string, string> = {}) =>
    (await scrape())
      .split('\n')
      .filter((line) => new RegExp(`^${name}[{ ]`).test(line))
      .filter((line) =>
        Object.entries(labels).every(([key, value]) =>
          new RegExp(`[{,]${key}="(${value})"`).test(line),
        ),
      )
      .map((line) => Number(line.split(' ').at(-1)));
  return { meterProvider, scrape, values };
}

async function start(options = {}) {
  const { meterProvider, ...scraper } = await prometheus();
  const booted = await boot(
    { imports: [ResilienceOtelModule.forRoot({ meterProvider })], providers: [Shop] },
    options,
  );
  return { ...booted, ...scraper, shop: booted.app.get(Shop) };
}

describe('metrics', () => {
  it('counts calls, latency, retries, fallbacks and replays', async () => {
    const { shop, values } = await start();
    await Promise.all([shop.reviews(), shop.charge('a'), failure(shop.hang())]);
    await shop.charge('a');

    for (const outcome of ['degraded', 'success', 'replayed', 'timeout']) {
      expect(await values('resilience_calls_total', { outcome })).toEqual([1]);
      expect(await values('resilience_call_duration_count', { outcome })).toEqual([1]);
    }
    const hang = { method: 'Shop.hang' };
    expect(await values('resilience_call_duration_bucket', { ...hang, le: '0.01|60' })).toEqual([
      0, 1,
    ]);
    expect(
      await values('resilience_events_total', { type: 'retry', method: 'Shop.reviews' }),
    ).toEqual([2]);
    expect(
      await values('resilience_events_total', { type: 'fallback', label: 'no-reviews' }),
    ).toEqual([1]);
    expect(await values('resilience_events_total', { type: 'idempotent-replay' })).toEqual([1]);
    expect(await values('resilience_events_total', { type: 'timeout', kind: 'attempt' })).toEqual([
      1,
    ]);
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
    expect(await values('resilience_calls_total')).toEqual([1]);
  });

  it('refuses what is not a provider', () => {
    expect(() => ResilienceOtelModule.forRoot({ meterProvider: {} as any })).toThrow(
      'option "meterProvider" must be a MeterProvider',
    );
  });

  it('exports every metric, and every series that an alert selects, in the manual', async () => {
    const store = new MemoryIdempotencyStore();
    const { shop, values, scrape } = await start({ idempotency: { store } });
    await Promise.all([shop.reviews(), shop.charge('a'), failure(shop.hook('a'))]);
    store.claim = () => Promise.reject(reset());
    await failure(shop.charge('b'));

    const manual = readFileSync('docs/operating.md', 'utf8');
    const selectors = [...manual.matchAll(/\b(resilience_\w+)(?:\{(\w+)=~?"(.*?)"\})?/g)];
    expect(selectors.length).toBeGreaterThanOrEqual(manual.split('- alert:').length - 1);
    for (const [selector, name, label, value] of selectors) {
      const found = await values(name, label ? { [label]: value } : {});
      expect([selector, found.length > 0]).toEqual([selector, true]);
    }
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
