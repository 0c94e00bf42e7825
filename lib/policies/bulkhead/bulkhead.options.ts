import * as v from 'valibot';
import {
  type Duration,
  type Numeric,
  sharingEntries,
  type SharingOptions,
} from '../../contract/index.js';
import { duration, either, flag, options, wholeNumber } from '../../support/options.js';
import { partitionLimit, type PartitionLimit, validateLimit } from '../../support/partitions.js';
import { validateBounds } from '../../support/stats/learnt-duration.js';
import { isObject } from '../../util/objects.js';

export interface BulkheadOptions extends SharingOptions {
  /** How many calls may run at once. An object adapts it, and a function sets it for each partition. Default: 10. */
  maxConcurrent?:
    | Numeric
    | PartitionLimit
    | {
        /** The lowest that the limit may fall. Default: 1. */
        min?: Numeric;
        /** The highest that the limit may rise. Default: 1,000. */
        max?: Numeric;
        /** Where the limit starts. Default: 10. */
        initial?: Numeric;
      };
  /** How many calls may wait for a slot. Default: 0, but a limit that adapts has a queue that does too. */
  maxQueue?: Numeric;
  /** How long a call may wait for a slot. Default: until its deadline. */
  queueTimeout?: Duration;
  /** How long a timed-out attempt that is still running keeps its slot. Default: `'1m'`. */
  reclaimAfter?: Duration;
  /** Only reports what it would have done, and neither holds nor refuses a call. Default: false. */
  observe?: boolean;
  /** Whether `maxConcurrent` spans all instances, through `distributedState`. Default: false. */
  distributed?: boolean;
}

const givenSchema = options({
  ...sharingEntries,
  maxConcurrent: v.optional(
    either(
      isObject,
      options({
        min: v.optional(wholeNumber(1), 1),
        max: v.optional(wholeNumber(1), 1000),
        initial: v.optional(wholeNumber(1), 10),
      }),
      partitionLimit(wholeNumber(1)),
    ),
    10,
  ),
  maxQueue: v.optional(wholeNumber(0)),
  queueTimeout: v.optional(duration),
  reclaimAfter: v.optional(duration, '1m'),
  observe: v.optional(flag, false),
  distributed: v.optional(flag, false),
});

/** Without a `maxQueue`, the queue adapts as the limit does. */
export const bulkheadSchema = v.pipe(
  givenSchema,
  v.transform((given) =>
    isObject(given.maxConcurrent) ? given : { ...given, maxQueue: given.maxQueue ?? 0 },
  ),
);

export type BulkheadSettings = v.InferOutput<typeof bulkheadSchema>;

export function validateBulkhead({
  maxConcurrent,
  distributed,
  partitionBy,
}: BulkheadSettings): string | undefined {
  if (distributed && isObject(maxConcurrent)) {
    return 'option "distributed" needs a fixed "maxConcurrent". One that adapts finds its own share.';
  }
  return (
    validateLimit('maxConcurrent', maxConcurrent, partitionBy) ??
    validateBounds('maxConcurrent', maxConcurrent)
  );
}
