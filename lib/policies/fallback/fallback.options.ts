import type { ExecutionContext, Type } from '@nestjs/common';
import * as v from 'valibot';
import type { Duration, Numeric, UserValue } from '../../contract/index.js';
import {
  callback,
  flag,
  longDuration,
  options,
  parsed,
  wholeNumber,
} from '../../support/options.js';
import type { AnyFunction } from '../../util/objects.js';

export interface FallbackOptions {
  /** Which errors it answers for. Default: those that are `transient`, `shed` or a `bug`. */
  handleIf?: (error: UserValue) => boolean;
  /** What the event and the `X-Degraded` header call it. Default: `'fallback'`. */
  label?: string;
}

/** Serves the last good result for the same key. */
export interface StaleSource {
  /** How old a result may be. */
  stale: Duration;
  /** Which calls share a result. Default on a route, which it adds to: URL and caller. Else required. */
  key?: (...args: UserValue[]) => unknown;
  /** How many results are kept; the least recently used goes first. Default: 1,000. */
  maxEntries?: Numeric;
  /** How much memory the results may take in all. Default: 33,554,432. */
  maxBytes?: Numeric;
  /** States that a route's result is the same for every user of a tenant. Default: false. */
  public?: boolean;
}

/** Answers for a route that has failed. */
export interface DegradationHandler {
  degrade(error: unknown, context: ExecutionContext): unknown;
}

export type DegradeSource =
  Type<DegradationHandler> | ((error: UserValue, context: ExecutionContext) => unknown);

const label = parsed('1 to 100 characters of text', (input) =>
  typeof input === 'string' && /^\P{Cs}{1,100}$/u.test(input.trim()) ? input.trim() : undefined,
);

export const fallbackEntries = {
  handleIf: v.optional(callback<(error: unknown) => unknown>()),
  label: v.optional(label, 'fallback'),
};

export const fallbackSchema = options(fallbackEntries);

export const staleSchema = options({
  stale: longDuration,
  key: v.optional(callback<(...args: unknown[]) => unknown>()),
  maxEntries: v.optional(wholeNumber(1, 10_000_000), 1000),
  maxBytes: v.optional(wholeNumber(1, 2 ** 40), 32 * 2 ** 20),
  public: v.optional(flag, false),
});

export type FallbackSettings = v.InferOutput<typeof fallbackSchema>;
export type StaleSettings = v.InferOutput<typeof staleSchema>;

export type FallbackSource =
  | { readonly method: string | symbol }
  | { readonly call: AnyFunction }
  | { readonly value: unknown }
  | StaleSettings;
