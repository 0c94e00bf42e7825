import * as v from 'valibot';
import {
  type Duration,
  duration,
  flag,
  type Numeric,
  options,
  wholeNumber,
} from '../core/options.js';
import { sharingEntries, type SharingOptions } from '../core/partitions.js';

export interface BulkheadOptions extends SharingOptions {
  /** How many calls may run at once. Default: 10. */
  maxConcurrent?: Numeric;
  /** How many calls may wait for a slot. Default: 0. */
  maxQueue?: Numeric;
  /** How long a call may wait for a slot. Default: until its deadline. */
  queueTimeout?: Duration;
  /** How long a timed-out attempt that is still running keeps its slot. Default: `'1m'`. */
  reclaimAfter?: Duration;
  /** Whether `maxConcurrent` spans all instances, through `distributedState`. Default: false. */
  distributed?: boolean;
}

export const bulkheadSchema = options({
  ...sharingEntries,
  maxConcurrent: v.optional(wholeNumber(1), 10),
  maxQueue: v.optional(wholeNumber(0), 0),
  queueTimeout: v.optional(duration),
  reclaimAfter: v.optional(duration, '1m'),
  distributed: v.optional(flag, false),
});

export type BulkheadSettings = v.InferOutput<typeof bulkheadSchema>;
