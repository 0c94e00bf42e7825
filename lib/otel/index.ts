export { ResilienceOtelModule } from './resilience-otel.module.js';
