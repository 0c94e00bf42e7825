import { Module } from '@nestjs/common';
import { ResilienceHealthIndicator } from './resilience.health-indicator.js';

/** Provides `ResilienceHealthIndicator`. */
@Module({ providers: [ResilienceHealthIndicator], exports: [ResilienceHealthIndicator] })
export class ResilienceHealthModule {}
