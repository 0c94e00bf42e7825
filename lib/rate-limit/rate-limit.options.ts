import * as v from 'valibot';
import {
  type Duration,
  durationOrZero,
  flag,
  longDuration,
  type Numeric,
  options,
  wholeNumber,
} from '../core/options.js';
import { sharingEntries, type SharingOptions } from '../core/partitions.js';

export interface OutboundRateLimitOptions extends SharingOptions {
  /** How many attempts may start in any stretch of `interval`. Required. */
  limit?: Numeric;
  /** The length of that stretch. Required. */
  interval?: Duration;
  /** How long an attempt may wait for its turn. Default: 0. */
  maxWait?: Duration;
  /** Whether `limit` spans all instances, through `distributedState`. Default: false. */
  distributed?: boolean;
}

export const rateLimitSchema = options({
  ...sharingEntries,
  limit: v.optional(wholeNumber(1, 1_000_000)),
  interval: v.optional(longDuration),
  maxWait: v.optional(durationOrZero, 0),
  distributed: v.optional(flag, false),
});

type Parsed = v.InferOutput<typeof rateLimitSchema>;

export type RateLimitSettings = Parsed & { readonly limit: number; readonly interval: number };

export function rateLimitProblem(settings: Parsed): string | undefined {
  const missing = (['limit', 'interval'] as const).find((option) => settings[option] === undefined);
  return missing && `option "${missing}" is required, as in { limit: 100, interval: '1s' }.`;
}
