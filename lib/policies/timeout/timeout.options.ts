import * as v from 'valibot';
import type { Duration, Numeric } from '../../contract/index.js';
import { duration, either, flag, numberWhere, options } from '../../support/options.js';
import { percentile, validateBounds } from '../../support/stats/learnt-duration.js';
import { isObject } from '../../util/objects.js';

/** A limit that follows the latency of recent attempts. */
export interface LearntTimeout {
  /** Which latency it follows. Default: 99. */
  percentile?: Numeric;
  /** What that latency is multiplied by. Default: 1.5. */
  multiplier?: Numeric;
  /** The least that it may be. Default: `'100ms'`, or `max` if that is less. */
  min?: Duration;
  /** The most that it may be, and what it starts at. Required. */
  max?: Duration;
  /** The least time after which attempts are cut when none is answered at all. Default: they are not. */
  hangAfter?: Duration;
}

export interface TimeoutOptions {
  /** The limit for each attempt. Default: none. */
  attempt?: Duration | LearntTimeout;
  /** The limit for the whole call, with its retries and waits. Default: none. */
  total?: Duration;
  /** The limit for the gap between a stream's items, and without another for its first. Default: none. */
  idle?: Duration;
  /** Only reports what it would have done, and cuts nothing. Default: false. */
  observe?: boolean;
}

export const DEFAULT_LEARNT_MIN_MS = 100;

export const limitSchema = either(
  isObject,
  options({
    percentile: v.optional(percentile, 99),
    multiplier: v.optional(
      numberWhere('a number of at least 1', (value) => value >= 1),
      1.5,
    ),
    min: v.optional(duration),
    max: v.optional(duration),
    hangAfter: v.optional(duration),
  }),
  duration,
);

export type Limit = v.InferOutput<typeof limitSchema>;

export const timeoutSchema = options({
  attempt: v.optional(limitSchema),
  total: v.optional(duration),
  idle: v.optional(duration),
  observe: v.optional(flag),
});

export function validateTimeout({
  attempt,
  total,
  idle,
}: v.InferOutput<typeof timeoutSchema>): string | undefined {
  if (!attempt && !total && !idle)
    return `it needs a duration, as in '2s' or { attempt: '2s', total: '10s' }.`;
  if (isObject(attempt) && attempt.max === undefined) {
    return 'option "attempt.max" is required: a learnt timeout starts there.';
  }
  return validateBounds('attempt', attempt);
}
