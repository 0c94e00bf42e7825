export { ResilienceModule } from './resilience.module.js';
export {
  type BulkheadHandle,
  type CircuitBreakerHandle,
  ResilienceService,
} from './resilience.service.js';
export type { ResilienceModuleOptions } from './pipeline/module-options.js';
export type { Preset, Stages } from './pipeline/stages.js';
// A user's declaration files must be able to name the parts of a snapshot or an event.
export type { LinkDescription } from './pipeline/pipeline.js';
export type {
  BulkheadSnapshot,
  CircuitBreakerSnapshot,
  MethodSnapshot,
  ResilienceSnapshot,
} from './pipeline/snapshot.js';
export type { CallOutcome } from './core/stats.js';

export type { ResilienceDecorator } from './decorators/create-decorator.js';
export { Degrade, Fallback } from './decorators/fallback.decorators.js';
export {
  Bulkhead,
  CancelOn,
  CircuitBreaker,
  Detached,
  Hedge,
  Idempotent,
  OutboundRateLimit,
  Priority,
  Resilience,
  Retry,
  Signal,
  Timeout,
} from './decorators/policy.decorators.js';

export type { Call } from './core/call.js';
export { classify } from './classify/classify.js';
export type { CancelOnOptions } from './core/client.js';
export { compose, type Executor } from './core/compose.js';
export { type CurrentCall, currentCall, detach, withTenant } from './core/context.js';
export { degradations } from './core/degradations.js';
export type { ErrorKind } from './classify/error-tables.js';
export {
  permanent,
  ResilienceError,
  ResilienceTimeoutError,
  SharedWorkCancelledError,
  uncertain,
} from './core/errors.js';
export type { ResilienceEvent, WithheldReason } from './core/events.js';
export type { Duration } from './core/options.js';
export type { Next, Policy } from './core/policy.js';
export {
  BulkheadPolicy,
  CircuitBreakerPolicy,
  FallbackPolicy,
  HedgePolicy,
  OutboundRateLimitPolicy,
  RetryPolicy,
  TimeoutPolicy,
} from './policies.js';

export type { TimeoutOptions } from './timeout/timeout.options.js';

export type { RetryOptions } from './retry/retry.options.js';

export type { CircuitState } from './circuit-breaker/breaker.js';
export type { CircuitBreakerOptions } from './circuit-breaker/circuit-breaker.options.js';
export { CircuitOpenError } from './circuit-breaker/circuit-open.error.js';

export type { HedgeOptions } from './hedge/hedge.options.js';

export type { OutboundRateLimitOptions } from './rate-limit/rate-limit.options.js';
export { RateLimitedError } from './rate-limit/rate-limited.error.js';

export { BulkheadFullError } from './bulkhead/bulkhead-full.error.js';
export type { BulkheadOptions } from './bulkhead/bulkhead.options.js';

export type { DegradationHandler, FallbackOptions } from './fallback/fallback.options.js';

export type {
  ClaimResult,
  IdempotencyClaim,
  IdempotencyStore,
} from './idempotency/idempotency-store.js';
export { IdempotencyError } from './idempotency/idempotency.error.js';
export type { IdempotentOptions } from './idempotency/idempotency.options.js';
export { MemoryIdempotencyStore } from './idempotency/memory-idempotency.store.js';
