import * as v from 'valibot';
import {
  type Duration,
  type Numeric,
  sharingEntries,
  type SharingOptions,
} from '../../contract/index.js';
import { duration, either, flag, options, wholeNumber } from '../../support/options.js';
import { type BudgetOptions, budgetSchema } from '../../support/retry-budget.js';
import { percentile } from '../../support/stats/learnt-duration.js';
import { isObject } from '../../util/objects.js';

export interface HedgeOptions extends SharingOptions {
  /** How long an attempt may take before another joins it. Default: the p95 of recent latency. */
  delay?:
    | Duration
    | {
        /** The percentile of recent latency that the delay follows. Default: 95. */
        percentile?: Numeric;
        /** The shortest delay. Default: 1 ms. */
        min?: Duration;
        /** The longest delay, and the first. Default: none, and no hedge until latency is known. */
        max?: Duration;
      };
  /** How many attempts may join the first. Default: 1. */
  maxHedges?: Numeric;
  /** Caps hedges at a share of the calls. Default: 10% plus 10 a second, over 10 s. */
  budget?: BudgetOptions | false;
  /** States that a POST or PATCH route, or a mutation, is safe to run twice. Default: false. */
  idempotent?: boolean;
}

export const hedgeSchema = options({
  ...sharingEntries,
  delay: v.optional(
    either(
      isObject,
      options({
        percentile: v.optional(percentile, 95),
        min: v.optional(duration, 1),
        max: v.optional(duration),
      }),
      duration,
    ),
    {},
  ),
  maxHedges: v.optional(wholeNumber(1, 10), 1),
  budget: budgetSchema,
  idempotent: v.optional(flag, false),
});

export type HedgeSettings = v.InferOutput<typeof hedgeSchema>;
