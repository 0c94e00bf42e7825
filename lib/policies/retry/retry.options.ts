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
  either,
  flag,
  growthFactor,
  oneOf,
  options,
  type Schema,
  wholeNumber,
} from '../../support/options.js';
import { type BudgetOptions, budgetSchema } from '../../support/retry-budget.js';
import type { BackoffSettings } from '../../support/time/backoff.js';

export interface BackoffOptions {
  /** The ceiling of the first wait. Default: `'200ms'`. */
  delay?: Duration;
  /** What the ceiling is multiplied by after each attempt. Default: 2. */
  factor?: Numeric;
  /** The longest wait. A longer `Retry-After` ends the call. Default: `'30s'`. */
  maxDelay?: Duration;
  /** How a wait is drawn. Default: `'full'`, anywhere from 0 to the ceiling. */
  jitter?: 'full' | 'equal' | 'decorrelated' | 'none';
}

export interface RetryOptions extends SharingOptions {
  /** How often the method may run, the first time included. Default: 3. */
  attempts?: Numeric;
  /** The wait after a failed attempt, which counts from 1. Default: exponential with full jitter. */
  backoff?: BackoffOptions | ((attempt: number, error: UserValue) => Duration);
  /** Which errors are retried. Default: the `transient` ones that no inner retry gave up on. */
  retryIf?: (error: UserValue, attempt: number) => boolean;
  /** Which results are retried. The last one is returned all the same. Default: none. */
  retryOnResult?: (value: UserValue) => boolean;
  /** Caps retries at a share of the calls. Default: about 10%, and more while retries succeed. */
  budget?: BudgetOptions | false;
  /** Retries only a failure that is known to have had no effect. Default: false. */
  safeOnly?: boolean;
  /** States that the method is safe to run again, also as a POST route or under `safeOnly`. Default: false. */
  idempotent?: boolean;
}

export const DEFAULT_MAX_DELAY_MS = 30_000;

export const backoffSchema = (
  delayMs: number,
  jitter: BackoffSettings['jitter'],
): Schema<BackoffSettings> =>
  options({
    delay: v.optional(durationOrZero, delayMs),
    factor: v.optional(growthFactor, 2),
    maxDelay: v.optional(durationOrZero, DEFAULT_MAX_DELAY_MS),
    jitter: v.optional(oneOf('full', 'equal', 'decorrelated', 'none'), jitter),
  });

export const retrySchema = options({
  ...sharingEntries,
  attempts: v.optional(wholeNumber(1), 3),
  backoff: v.optional(
    either(
      (input) => typeof input === 'function',
      callback<(attempt: number, error: unknown) => unknown>(),
      backoffSchema(200, 'full'),
    ),
    {},
  ),
  retryIf: v.optional(callback<(error: unknown, attempt: number) => unknown>()),
  retryOnResult: v.optional(callback<(value: unknown) => unknown>()),
  budget: budgetSchema,
  safeOnly: v.optional(flag, false),
  idempotent: v.optional(flag, false),
});

export type RetrySettings = v.InferOutput<typeof retrySchema>;

/** A cap that the user never wrote must not shorten the delay that they did. */
export function validateRetry({ backoff }: RetrySettings): string | undefined {
  if (typeof backoff === 'function' || backoff.maxDelay !== DEFAULT_MAX_DELAY_MS) return undefined;
  return backoff.delay > backoff.maxDelay
    ? 'option "backoff.delay" is more than "backoff.maxDelay", which is 30 s. Raise that too.'
    : undefined;
}
