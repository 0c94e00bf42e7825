import { type DynamicModule, Module } from '@nestjs/common';
import { parse } from '../support/options.js';
import { healthSchema, type ResilienceHealthOptions } from './health.options.js';
import { probesController } from './probes.controller.js';
import { HEALTH_SETTINGS, ProbesService } from './probes.service.js';
import { ResilienceHealthIndicator } from './resilience.health-indicator.js';

/** Provides `ResilienceHealthIndicator`. It needs `ResilienceModule.forRoot()`. */
@Module({ providers: [ResilienceHealthIndicator], exports: [ResilienceHealthIndicator] })
export class ResilienceHealthModule {
  /** Also serves `/live`, `/ready` and `/startup`, and drains on SIGTERM. */
  static forRoot(options: ResilienceHealthOptions = {}): DynamicModule {
    const settings = parse(healthSchema, options, 'ResilienceHealthModule');
    return {
      module: ResilienceHealthModule,
      controllers: [probesController(settings)],
      providers: [{ provide: HEALTH_SETTINGS, useValue: settings }, ProbesService],
    };
  }
}
