import * as v from 'valibot';
import {
  type Duration,
  type Numeric,
  sharingEntries,
  type SharingOptions,
  type UserValue,
} from '../../contract/index.js';
import {
  callback,
  duration,
  either,
  flag,
  growthFactor,
  options,
  percent,
  wholeNumber,
} from '../../support/options.js';
import { isObject } from '../../util/objects.js';

export interface CircuitBreakerOptions extends SharingOptions {
  /** The percentage of failures at which it opens. Default: 50. */
  failureRateThreshold?: Numeric;
  /** How many calls it must have seen before it may open. Default: 10. */
  minimumCalls?: Numeric;
  /** The calls that it judges: those of a recent time, or the last few. Default: `'30s'`. */
  window?: Duration | { calls: Numeric };
  /** How long it stays open. As an object it grows after each failed probe. Default: `'30s'`. */
  openDuration?:
    | Duration
    | {
        /** How long it stays open at first. Default: `'30s'`. */
        delay?: Duration;
        /** What each failed probe multiplies that by. Default: 2. */
        factor?: Numeric;
        /** The longest that it stays open. Default: `'10m'`. */
        maxDelay?: Duration;
      };
  /** How many probes it admits when half-open. All must succeed. Default: 1. */
  halfOpenMaxCalls?: Numeric;
  /** Also opens when too many calls are slow. Default: off. */
  slowCall?: {
    /** A call that takes longer is slow. Required, here or in a preset or `defaults`. */
    duration?: Duration;
    /** The percentage of slow calls at which it opens. Default: 50. */
    rateThreshold?: Numeric;
  };
  /** Which errors are failures. Default: the `transient` ones. */
  recordIf?: (error: UserValue) => boolean;
  /** Only reports what it would have done, and refuses nothing. Default: false. */
  observe?: boolean;
  /** Whether the health check is `down` while it is open. Default: false. */
  critical?: boolean;
  /** Whether it opens and closes on all instances, through `distributedState`. Default: false. */
  distributed?: boolean;
}

const MAX_WINDOW_CALLS = 100_000;

export const circuitBreakerSchema = options({
  ...sharingEntries,
  failureRateThreshold: v.optional(percent, 50),
  minimumCalls: v.optional(wholeNumber(1, MAX_WINDOW_CALLS), 10),
  window: v.optional(
    either(isObject, options({ calls: wholeNumber(1, MAX_WINDOW_CALLS) }), duration),
    '30s',
  ),
  openDuration: v.optional(
    either(
      isObject,
      options({
        delay: v.optional(duration, '30s'),
        factor: v.optional(growthFactor, 2),
        maxDelay: v.optional(duration, '10m'),
      }),
      duration,
    ),
    '30s',
  ),
  halfOpenMaxCalls: v.optional(wholeNumber(1, 10_000), 1),
  slowCall: v.optional(
    options({ duration: v.optional(duration), rateThreshold: v.optional(percent, 50) }),
  ),
  recordIf: v.optional(callback<(error: unknown) => unknown>()),
  observe: v.optional(flag, false),
  critical: v.optional(flag, false),
  distributed: v.optional(flag, false),
});

export type CircuitBreakerSettings = v.InferOutput<typeof circuitBreakerSchema>;

/** What is wrong with settings that are each valid alone. */
export function validateCircuitBreaker(settings: CircuitBreakerSettings): string | undefined {
  if (settings.critical && settings.partitionBy) {
    return 'option "critical" cannot go with "partitionBy": one tenant would take the instance out.';
  }
  if (settings.critical && settings.distributed) {
    return 'option "critical" cannot go with "distributed": one trip would take every instance out.';
  }
  if (settings.slowCall && settings.slowCall.duration === undefined) {
    return 'option "slowCall.duration" is required: it says which calls are slow.';
  }
  return undefined;
}
