import { BulkheadPolicy } from '../bulkhead/bulkhead.policy.js';
import {
  type BulkheadOptions,
  bulkheadProblem,
  bulkheadSchema,
} from '../bulkhead/bulkhead.options.js';
import {
  type CircuitBreakerOptions,
  circuitBreakerProblem,
  circuitBreakerSchema,
} from '../circuit-breaker/circuit-breaker.options.js';
import { CircuitBreakerPolicy } from '../circuit-breaker/circuit-breaker.policy.js';
import { type Duration, type Numeric, type Schema, toMilliseconds } from '../core/options.js';
import type { Policy } from '../core/policy.js';
import type { StatefulPolicy } from '../core/stateful.policy.js';
import { isObject, type UserValue } from '../core/types.js';
import { type HedgeOptions, hedgeProblem, hedgeSchema } from '../hedge/hedge.options.js';
import { HedgePolicy } from '../hedge/hedge.policy.js';
import {
  type OutboundRateLimitOptions,
  rateLimitProblem,
  rateLimitSchema,
} from '../rate-limit/rate-limit.options.js';
import { OutboundRateLimitPolicy } from '../rate-limit/rate-limit.policy.js';
import { type RetryOptions, retryProblem, retrySchema } from '../retry/retry.options.js';
import { RetryPolicy } from '../retry/retry.policy.js';
import { type TimeoutOptions, timeoutProblem, timeoutSchema } from '../timeout/timeout.options.js';

type Unnamed<Options> = Omit<Options, 'name'>;

/** Settings for each stage of the pipeline. `true` turns a stage on with its defaults. */
export interface Stages {
  /** As for `@Timeout`: a bare duration is per attempt. Default: off, except in a fetch client. */
  timeout?: Duration | TimeoutOptions | boolean;
  /** As for `@Retry`: a bare number is `attempts`. Default: off, except in a fetch client. */
  retry?: Numeric | Unnamed<RetryOptions> | boolean;
  /** As for `@Hedge`: a bare duration is `delay`. Default: off. */
  hedge?: Duration | Unnamed<HedgeOptions> | boolean;
  /** As for `@CircuitBreaker`. Default: off, except in a fetch client. */
  circuitBreaker?: Unnamed<CircuitBreakerOptions> | boolean;
  /** As for `@OutboundRateLimit`. Default: off. */
  outboundRateLimit?: Unnamed<OutboundRateLimitOptions> | boolean;
  /** As for `@Bulkhead`: a bare number is `maxConcurrent`. Default: off. */
  bulkhead?: Numeric | Unnamed<BulkheadOptions> | boolean;
}

/** The stages that protect one dependency. */
export interface Preset extends Stages {
  /** Your own policies. They run in each attempt, inside its timeout. Default: none. */
  policies?: readonly Policy[];
}

export type StageKey = keyof Stages;
export type StageOptions = Readonly<Record<string, unknown>>;

export interface Stage {
  readonly decorator: string;
  readonly schema: Schema<StageOptions>;
  readonly problemWith?: (settings: UserValue) => string | undefined;
  /** The option that a bare number stands for. */
  readonly shorthand?: string;
  /** Whether it may run the method more than once for one call. */
  readonly repeats?: boolean;
  readonly state?: {
    /** Whether an option describes the shared state, rather than one method's use of it. */
    readonly describedBy: (option: string) => boolean;
    readonly createPolicy: (options: UserValue) => StatefulPolicy<UserValue, UserValue>;
  };
}

const isBudgetOption = (option: string): boolean =>
  option === 'budget' || option === 'maxPartitions';
const isStateOption = (option: string): boolean =>
  !['name', 'partitionBy', 'recordIf'].includes(option);

/** Outermost first. The timeout stands for two links: the total before these, the attempt after. */
export const STAGES: Record<StageKey, Stage> = {
  retry: {
    decorator: 'Retry',
    schema: retrySchema,
    problemWith: retryProblem,
    shorthand: 'attempts',
    repeats: true,
    state: {
      describedBy: isBudgetOption,
      createPolicy: (options: RetryOptions) => new RetryPolicy(options),
    },
  },
  hedge: {
    decorator: 'Hedge',
    schema: hedgeSchema,
    problemWith: hedgeProblem,
    shorthand: 'delay',
    repeats: true,
    state: {
      describedBy: isBudgetOption,
      createPolicy: (options: HedgeOptions) => new HedgePolicy(options),
    },
  },
  circuitBreaker: {
    decorator: 'CircuitBreaker',
    schema: circuitBreakerSchema,
    problemWith: circuitBreakerProblem,
    state: {
      describedBy: isStateOption,
      createPolicy: (options: CircuitBreakerOptions) => new CircuitBreakerPolicy(options),
    },
  },
  outboundRateLimit: {
    decorator: 'OutboundRateLimit',
    schema: rateLimitSchema,
    problemWith: rateLimitProblem,
    state: {
      describedBy: isStateOption,
      createPolicy: (options: OutboundRateLimitOptions) => new OutboundRateLimitPolicy(options),
    },
  },
  bulkhead: {
    decorator: 'Bulkhead',
    schema: bulkheadSchema,
    problemWith: bulkheadProblem,
    shorthand: 'maxConcurrent',
    state: {
      describedBy: isStateOption,
      createPolicy: (options: BulkheadOptions) => new BulkheadPolicy(options),
    },
  },
  timeout: {
    decorator: 'Timeout',
    schema: timeoutSchema,
    problemWith: timeoutProblem,
    shorthand: 'attempt',
  },
};

export const STAGE_KEYS = Object.keys(STAGES) as StageKey[];

/** Spells a stage's short forms out. What is none of them is left for the schema to refuse. */
export function expand(key: StageKey, input: unknown): unknown {
  const { shorthand, state } = STAGES[key];
  if (input === undefined || input === true) return {};
  if (isObject(input)) return input;
  // Text that reads as a number or a duration is a value, or a slip: never a name.
  const isName =
    typeof input === 'string' &&
    Number.isNaN(toMilliseconds(input)) &&
    !(shorthand && /^\s*\d/.test(input));
  if (state && isName) return { name: input };
  return shorthand ? { [shorthand]: input } : input;
}
