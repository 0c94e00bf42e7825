import { createServer } from 'node:http';
import { once } from 'node:events';
import { Injectable } from '@nestjs/common';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import {
  Bulkhead,
  CircuitBreaker,
  Coalesce,
  Fallback,
  Idempotent,
  OutboundRateLimit,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { ResilienceOtelModule } from 'nestjs-ballast/otel';
import { boot } from '../support/app.js';
import { never } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

export const reset = () => Object.assign(new Error('card 4242'), { code: 'ECONNRESET' });

@Injectable()
export class Shop {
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

  @Timeout('1m')
  async quote(work: () => unknown) {
    return work();
  }

  @Timeout('1m')
  async refuse(error: Error) {
    throw error;
  }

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

export async function prometheus() {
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

export async function start(options = {}) {
  const { meterProvider, ...scraper } = await prometheus();
  const booted = await boot(
    { imports: [ResilienceOtelModule.forRoot({ meterProvider })], providers: [Shop] },
    options,
  );
  return { ...booted, ...scraper, shop: booted.app.get(Shop) };
}
