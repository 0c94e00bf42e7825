export type { ResilienceHealthOptions } from './health.options.js';
export { Probe } from './probe.decorator.js';
export { ResilienceHealthModule } from './resilience-health.module.js';
export { ResilienceHealthIndicator } from './resilience.health-indicator.js';
