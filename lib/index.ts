export { ResilienceModule } from './nest/resilience.module.js';
export {
  type BulkheadHandle,
  type CircuitBreakerHandle,
  ResilienceService,
} from './nest/resilience.service.js';
export type { ResilienceModuleOptions } from './pipeline/module-options.js';
export type { Preset, Stages } from './pipeline/stages.js';
// A user's declaration files must be able to name the parts of a snapshot or an event.
export type { LinkDescription } from './pipeline/pipeline.js';
export type {
  BulkheadSnapshot,
  CircuitBreakerSnapshot,
  CoalescerSnapshot,
  IdempotencySnapshot,
  MethodSnapshot,
  RateLimitSnapshot,
  ResilienceSnapshot,
} from './pipeline/snapshot.js';
export type { CallOutcome } from './support/stats/method-stats.js';

export type { ResilienceDecorator } from './nest/decorators/create-decorator.js';
export { Degrade, Fallback } from './nest/decorators/fallback.decorators.js';
export {
  Bulkhead,
  CancelOn,
  CircuitBreaker,
  Coalesce,
  Detached,
  Hedge,
  Idempotent,
  OutboundRateLimit,
  Priority,
  Resilience,
  type ResilienceOptions,
  Retry,
  Signal,
  Timeout,
} from './nest/decorators/policy.decorators.js';

export { AutoAck } from './nest/decorators/auto-ack.decorator.js';
export type { AutoAckOptions } from './consumers/auto-ack.options.js';

export { policyDecorator } from './nest/decorators/apply-policy.js';

export { afterCommit } from './context/after-commit.js';
export { classify } from './classify/classify.js';
export type { CancelOnOptions } from './context/client.js';
export type { LiveChange, UpdateOptions } from './pipeline/live-changes.js';
export type { Override } from './pipeline/overrides.js';
export type { OverloadOptions } from './overload/overload.options.js';
export { compose, type Executor } from './pipeline/compose.js';
export {
  type CurrentCall,
  currentCall,
  degradations,
  detach,
  withTenant,
} from './context/current-call.js';
export {
  permanent,
  ResilienceError,
  ResilienceTimeoutError,
  SharedWorkCancelledError,
  uncertain,
} from './classify/errors.js';
export type { ResilienceEvent } from './pipeline/definitions.js';
export type { WithheldReason } from './policies/retry/retry.events.js';
export type { Duration } from './support/options.js';
export type { Call, ErrorKind, Next, Policy } from './core/contract.js';
export {
  BulkheadPolicy,
  CircuitBreakerPolicy,
  createPolicy,
  FallbackPolicy,
  HedgePolicy,
  OutboundRateLimitPolicy,
  RetryPolicy,
  TimeoutPolicy,
} from './pipeline/standalone.js';

export type { TimeoutOptions } from './policies/timeout/timeout.options.js';

export type { CoalesceOptions } from './policies/coalesce/coalesce.options.js';

export type { RetryOptions } from './policies/retry/retry.options.js';

export type { CircuitState } from './policies/circuit-breaker/breaker.js';
export type { CircuitBreakerOptions } from './policies/circuit-breaker/circuit-breaker.options.js';
export { CircuitOpenError } from './policies/circuit-breaker/circuit-open.error.js';

export type { HedgeOptions } from './policies/hedge/hedge.options.js';

export type { OutboundRateLimitOptions } from './policies/rate-limit/rate-limit.options.js';
export { RateLimitedError } from './policies/rate-limit/rate-limited.error.js';

export { BulkheadFullError } from './policies/bulkhead/bulkhead-full.error.js';
export type { BulkheadOptions } from './policies/bulkhead/bulkhead.options.js';

export type { DegradationHandler, FallbackOptions } from './policies/fallback/fallback.options.js';

export type {
  ClaimResult,
  IdempotencyClaim,
  IdempotencyStore,
  StoredKey,
} from './policies/idempotency/idempotency-store.js';
export type {
  IdempotencyHandle,
  KeyAddress,
  KeyStatus,
} from './policies/idempotency/support/key-admin.js';
export type { Erased, Subject } from './contract/definition.js';
export { IdempotencyError } from './policies/idempotency/idempotency.error.js';
export type { IdempotentOptions } from './policies/idempotency/idempotency.options.js';
export { MemoryIdempotencyStore } from './policies/idempotency/memory-idempotency.store.js';
