import * as v from 'valibot';
import {
  type Duration,
  type Numeric,
  sharingEntries,
  type SharingOptions,
} from '../../contract/index.js';
import { durationOrZero, flag, longDuration, options, wholeNumber } from '../../support/options.js';
import { partitionLimit, type PartitionLimit, validateLimit } from '../../support/partitions.js';

export interface OutboundRateLimitOptions extends SharingOptions {
  /** How many attempts may start in any stretch of `interval`, or a function of the partition. Required. */
  limit?: Numeric | PartitionLimit;
  /** The length of that stretch. Required. */
  interval?: Duration;
  /** How long an attempt may wait for its turn. Default: 0. */
  maxWait?: Duration;
  /** Whether `limit` spans all instances, through `distributedState`. Default: false. */
  distributed?: boolean;
}

export const rateLimitSchema = options({
  ...sharingEntries,
  limit: v.optional(partitionLimit(wholeNumber(1, 1_000_000))),
  interval: v.optional(longDuration),
  maxWait: v.optional(durationOrZero, 0),
  distributed: v.optional(flag, false),
});

type Parsed = v.InferOutput<typeof rateLimitSchema>;

export type RateLimitSettings = Parsed & {
  readonly limit: number | PartitionLimit;
  readonly interval: number;
};

export function validateRateLimit(settings: Parsed): string | undefined {
  const missing = (['limit', 'interval'] as const).find((option) => settings[option] === undefined);
  if (!missing) return validateLimit('limit', settings.limit, settings.partitionBy);
  return `option "${missing}" is required, as in { limit: 100, interval: '1s' }.`;
}
