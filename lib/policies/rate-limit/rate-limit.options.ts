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
  durationOrZero,
  flag,
  longDuration,
  options,
  wholeNumber,
} from '../../support/options.js';
import { partitionLimit, type PartitionLimit, validateLimit } from '../../support/partitions.js';

export interface OutboundRateLimitOptions extends SharingOptions {
  /** How many attempts, or how much `cost`, may start in any stretch of `interval`, or a function of the partition. Required. */
  limit?: Numeric | PartitionLimit;
  /** The length of that stretch. Required. */
  interval?: Duration;
  /** How long an attempt may wait for its turn. Default: 0. */
  maxWait?: Duration;
  /** What an attempt takes of `limit`, such as its tokens. `currentCall().reportCost` corrects it. Default: 1. */
  cost?: (...args: UserValue[]) => Numeric;
  /** Whether a 429 holds back every caller, for as long as it asks. Default: false. */
  pauseOnRetryAfter?: boolean;
  /** Only reports what it would have done, and neither holds nor refuses a call. Default: false. */
  observe?: boolean;
  /** Whether `limit` spans all instances, through `distributedState`. Default: false. */
  distributed?: boolean;
}

export const rateLimitSchema = options({
  ...sharingEntries,
  limit: v.optional(partitionLimit(wholeNumber(1, 1e12))),
  cost: v.optional(callback<(...args: unknown[]) => unknown>()),
  pauseOnRetryAfter: v.optional(flag, false),
  interval: v.optional(longDuration),
  maxWait: v.optional(durationOrZero, 0),
  observe: v.optional(flag, false),
  distributed: v.optional(flag, false),
});

const MAX_TURNS = 1_000_000;

type Parsed = v.InferOutput<typeof rateLimitSchema>;

export type RateLimitSettings = Parsed & {
  readonly limit: number | PartitionLimit;
  readonly interval: number;
};

export function validateRateLimit(settings: Parsed): string | undefined {
  const missing = (['limit', 'interval'] as const).find((option) => settings[option] === undefined);
  // Each turn is remembered.
  if (!settings.cost && typeof settings.limit === 'number' && settings.limit > MAX_TURNS) {
    return `option "limit" must be at most ${MAX_TURNS}, unless there is a "cost".`;
  }
  if (!missing) return validateLimit('limit', settings.limit, settings.partitionBy);
  return `option "${missing}" is required, as in { limit: 100, interval: '1s' }.`;
}

/** How one attempt uses a quota. */
export interface Use {
  readonly cost: number;
  /** Whether its method has a `cost`, which it may correct. */
  readonly isEstimate: boolean;
  /** Whether another limit comes further in. */
  readonly isStacked: boolean;
  /** The turn's counterpart in the fleet. */
  readonly booking?: {
    giveBack(): void;
    correct(cost: number): void;
    pause(ms: number): void;
  };
}
