import { Module } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { ResilienceHealthModule } from 'nestjs-ballast/health';
import { ResilienceOtelModule } from 'nestjs-ballast/otel';
import { config } from '../config.js';
import { HealthController } from './health.controller.js';
import { meterProvider, MetricsController } from './metrics.controller.js';
import { OperatorGuard } from './operator.guard.js';

/** Probes and shutdown for Kubernetes, metrics for Prometheus, and a dashboard for people. */
@Module({
  imports: [
    ResilienceHealthModule.forRoot({
      drain: `${config.drainSeconds}s`,
      grace: `${config.graceSeconds}s`,
    }),
    ResilienceOtelModule.forRoot({ meterProvider }),
    ResilienceDashboardModule.forRoot({ guard: OperatorGuard, actions: true }),
    TerminusModule,
  ],
  controllers: [HealthController, MetricsController],
})
export class OperationsModule {}
