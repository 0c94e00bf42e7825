import type { INestApplicationContext } from '@nestjs/common';
import { type DataPoint, MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-ballast/health';
import { ResilienceOtelModule } from 'nestjs-ballast/otel';
import { overview } from '../../lib/dashboard/overview.js';
import { Recorder } from '../../lib/dashboard/recorder.js';
import { anyone } from '../dashboard/fixtures.js';

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

/** The modules that show a policy's state, and a way to read them all. */
export function inspectors() {
  const reader = new Reader();
  const imports = [
    ResilienceHealthModule,
    ResilienceDashboardModule.forRoot({ guard: anyone }),
    ResilienceOtelModule.forRoot({ meterProvider: new MeterProvider({ readers: [reader] }) }),
  ];
  async function inspect(app: INestApplicationContext) {
    const { scopeMetrics } = (await reader.collect()).resourceMetrics;
    const metrics = scopeMetrics[0].metrics.map(({ descriptor, dataPoints }) => [
      descriptor.name,
      dataPoints.map(({ attributes, value }: DataPoint<unknown>) => ({ ...attributes, value })),
    ]);
    return {
      metrics: Object.fromEntries(metrics),
      health: app.get(ResilienceHealthIndicator).check().resilience,
      dashboard: overview(app.get(Recorder), false, '').dependencies,
    };
  }
  return { imports, inspect };
}
