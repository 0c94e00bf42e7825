import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import type { ClassifierOptions } from '../context/services.js';
import type { Options, PolicyDefinition } from '../contract/definition.js';
import type { Policy } from '../core/contract.js';
import type { BulkheadOptions } from '../policies/bulkhead/bulkhead.options.js';
import type { CircuitBreakerOptions } from '../policies/circuit-breaker/circuit-breaker.options.js';
import type { CoalesceOptions } from '../policies/coalesce/coalesce.options.js';
import type { HedgeOptions } from '../policies/hedge/hedge.options.js';
import type { OutboundRateLimitOptions } from '../policies/rate-limit/rate-limit.options.js';
import type { RetryOptions } from '../policies/retry/retry.options.js';
import type { TimeoutOptions } from '../policies/timeout/timeout.options.js';
import { merge } from '../support/merge.js';
import {
  callback,
  type Duration,
  flag,
  type Numeric,
  options,
  parse,
  parsed,
  toMilliseconds,
} from '../support/options.js';
import { isObject } from '../util/objects.js';

/** `true` or `false`, or their text. */
export type Switch = boolean | string;

type Unnamed<Options> = Omit<Options, 'name'>;

/** Settings for each stage of the pipeline. `true` turns a stage on with its defaults. */
export interface Stages {
  /** As for `@Timeout`: a bare duration is per attempt. Default: off, except in a fetch client. */
  timeout?: Duration | TimeoutOptions | boolean;
  /** As for `@Coalesce`. A fetch client has no such stage. Default: off. */
  coalesce?: CoalesceOptions | Switch;
  /** As for `@Retry`: a bare number is `attempts`. Default: off, except in a fetch client. */
  retry?: Numeric | Unnamed<RetryOptions> | boolean;
  /** As for `@Hedge`: a bare duration is `delay`. Default: off. */
  hedge?: Duration | Unnamed<HedgeOptions> | boolean;
  /** As for `@CircuitBreaker`. Default: off, except in a fetch client. */
  circuitBreaker?: Unnamed<CircuitBreakerOptions> | Switch;
  /** As for `@OutboundRateLimit`. Default: off. */
  outboundRateLimit?: Unnamed<OutboundRateLimitOptions> | Switch;
  /** As for `@Bulkhead`: a bare number is `maxConcurrent`. Default: off. */
  bulkhead?: Numeric | Unnamed<BulkheadOptions> | boolean;
}

/** The stages that protect one dependency. */
export interface Preset extends Stages {
  /** Your own policies. They run in each attempt, inside its timeout. Default: none. */
  policies?: readonly Policy[];
  /** As the module's, and asked before it, for this dependency's errors. Default: none. */
  classify?: ClassifierOptions['classify'];
}

/** Stages that have been checked and spelt out. One that is off is absent. */
export interface Layer {
  readonly stages: Readonly<Record<string, Options | undefined>>;
  readonly policies?: readonly Policy[];
  readonly classify?: ClassifierOptions['classify'];
  /** The keys of the stages that were given as `false`. */
  readonly off?: readonly string[];
}

export function isPolicy(value: unknown): value is Policy {
  return isObject(value) && typeof value.intercept === 'function';
}

const policyList = parsed('a list of policies, each with intercept(call, next)', (input) =>
  Array.isArray(input) && input.every(isPolicy) ? input : undefined,
);

/** Entries of a schema that takes any value for each stage. */
export function anyStages(definitions: readonly PolicyDefinition[]): v.ObjectEntries {
  const stages = definitions.filter(({ decoratorOnly }) => !decoratorOnly);
  return Object.fromEntries(stages.map(({ key }) => [key, v.optional(v.unknown())]));
}

/** Spells a stage's short forms out. What is none of them is left for the schema to refuse. */
function expand({ shorthand, state }: PolicyDefinition, input: unknown): unknown {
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

export function settingsOf({ schema }: PolicyDefinition, given: unknown, where: string): Options {
  return parse<unknown>(schema, given, where) as Options;
}

/** Checks the values that are given, and returns them without defaults, for merging. */
export function checkStage(definition: PolicyDefinition, input: unknown, where: string): Options {
  const expanded = expand(definition, input);
  parse(definition.schema, expanded, where);
  return merge(expanded as object);
}

/** The environment gives `true` and `false` as text. */
function asSwitch(input: unknown): unknown {
  const result = v.safeParse(flag, input);
  return result.success ? result.output : input;
}

export function checkPreset(
  definitions: readonly PolicyDefinition[],
  preset: Preset,
  where: string,
): Layer {
  const schema = options({
    ...anyStages(definitions),
    policies: v.optional(policyList),
    classify: v.optional(callback<NonNullable<Preset['classify']>>()),
  });
  const { policies, classify } = parse(schema, preset, where);
  const stages: Record<string, Options> = {};
  const off = new Set<string>();
  for (const definition of definitions) {
    const { key } = definition;
    const input = asSwitch(Reflect.get(preset, key));
    if (input === false) off.add(key);
    if (input === undefined || input === false) continue;
    if ('name' in (stages[key] = checkStage(definition, input, `${where}.${key}`))) {
      const problem =
        'it takes settings, not a name. Name the state in @Resilience(preset, { name }).';
      throw new ResilienceConfigError(`${where}.${key}`, problem);
    }
  }
  return { stages, policies: policies && [...policies], classify, off: [...off] };
}
