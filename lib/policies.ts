// The policies as users see them. Their classes' bases and members are ours to change.
import type { BulkheadOptions } from './bulkhead/bulkhead.options.js';
import { BulkheadPolicy as Bulkhead } from './bulkhead/bulkhead.policy.js';
import type { CircuitBreakerOptions } from './circuit-breaker/circuit-breaker.options.js';
import { CircuitBreakerPolicy as CircuitBreaker } from './circuit-breaker/circuit-breaker.policy.js';
import type { Duration } from './core/options.js';
import type { Policy } from './core/policy.js';
import type { UserValue } from './core/types.js';
import type { FallbackOptions } from './fallback/fallback.options.js';
import { FallbackPolicy as Fallback } from './fallback/fallback.policy.js';
import type { HedgeOptions } from './hedge/hedge.options.js';
import { HedgePolicy as Hedge } from './hedge/hedge.policy.js';
import type { OutboundRateLimitOptions } from './rate-limit/rate-limit.options.js';
import { OutboundRateLimitPolicy as RateLimit } from './rate-limit/rate-limit.policy.js';
import type { RetryOptions } from './retry/retry.options.js';
import { RetryPolicy as Retry } from './retry/retry.policy.js';
import type { LearntTimeout } from './timeout/timeout.options.js';
import { TimeoutPolicy as Timeout } from './timeout/timeout.policy.js';

/** Cancels everything inside it once its time is up. */
export const TimeoutPolicy: new (
  limit: Duration | LearntTimeout,
  options?: {
    /** What its errors and events call it. Default: `'TimeoutPolicy'`. */
    name?: string;
  },
) => Policy = Timeout;
export type TimeoutPolicy = Policy;

/** Runs what is inside it again after a transient failure. */
export const RetryPolicy: new (options?: RetryOptions) => Policy = Retry;
export type RetryPolicy = Policy;

/** Starts a second attempt when the first is slow, and takes whichever succeeds first. */
export const HedgePolicy: new (options?: HedgeOptions) => Policy = Hedge;
export type HedgePolicy = Policy;

/** Stops calling a dependency that keeps failing, and probes until it is back. */
export const CircuitBreakerPolicy: new (options?: CircuitBreakerOptions) => Policy = CircuitBreaker;
export type CircuitBreakerPolicy = Policy;

/** Keeps calls within a dependency's quota. */
export const OutboundRateLimitPolicy: new (options: OutboundRateLimitOptions) => Policy = RateLimit;
export type OutboundRateLimitPolicy = Policy;

/** Bounds how much work runs at once, so that one slow dependency cannot take everything. */
export const BulkheadPolicy: new (options?: BulkheadOptions) => Policy = Bulkhead;
export type BulkheadPolicy = Policy;

/** Answers with `fallback(error)` when what is inside it fails. */
export const FallbackPolicy: new (
  fallback: (error: UserValue) => unknown,
  options?: FallbackOptions,
) => Policy = Fallback;
export type FallbackPolicy = Policy;
