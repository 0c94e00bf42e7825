export { ResilienceHealthModule } from './resilience-health.module.js';
export { ResilienceHealthIndicator } from './resilience.health-indicator.js';
