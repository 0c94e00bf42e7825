import * as v from 'valibot';
import type { CancelOnOptions } from '../core/client.js';
import { isPolicy } from '../core/compose.js';
import { ResilienceConfigError } from '../core/errors.js';
import type { ClassifierOptions } from '../core/host.js';
import { callback, flag, name, options, parse, parsed } from '../core/options.js';
import type { Policy } from '../core/policy.js';
import type { TenantResolver } from '../core/tenant.js';
import type { ScopeFunction } from '../identity/credentials.js';
import { isPlainObject } from '../core/types.js';
import { type DistributedState, isDistributedState } from '../distributed/distributed-state.js';
import {
  classList,
  type IdempotencyModuleOptions,
  idempotencyModuleSchema,
} from '../idempotency/idempotency.options.js';
import { merge } from './merge.js';
import {
  expand,
  type Preset,
  STAGE_KEYS,
  type StageKey,
  type StageOptions,
  STAGES,
  type Stages,
} from './stages.js';

export interface ResilienceModuleOptions extends ClassifierOptions {
  /** Fills in what decorators and presets leave out, and turns no stage on. Default: none. */
  defaults?: Stages;
  /** One entry for each dependency, for `@Resilience(name)`. Default: none. */
  presets?: Record<string, Preset>;
  /** Whose request it is, for idempotency keys and stale results. Default: `request.user`'s id. */
  scope?: ScopeFunction;
  /** Whose work it is. Keys and stale results are kept apart by it. Default: none. */
  tenant?: TenantResolver;
  /** Which failures may have had an effect, for every `@Idempotent`. Default: all without evidence. */
  unknownIf?: IdempotencyModuleOptions['unknownIf'];
  /** What of a client cancels all of its request, not just the handler's call. Default: nothing. */
  cancelOn?: CancelOnOptions;
  /** The store, and values for every `@Idempotent`. Default: a store in memory. */
  idempotency?: IdempotencyModuleOptions;
  /** Where policies marked `distributed` meet: `new RedisDistributedState(client)`. Default: none. */
  distributedState?: DistributedState;
}

/** Stages that have been checked and spelt out. One that is off is absent. */
export type Layer = Partial<Record<StageKey, StageOptions>> & { policies?: readonly Policy[] };

export interface Configuration extends Omit<ResilienceModuleOptions, 'defaults' | 'presets'> {
  readonly defaults: Layer;
  readonly presets: ReadonlyMap<string, Layer>;
  /** For a plain `new Service()`, as in a unit test, where `distributed` has nothing to span. */
  readonly isOutsideApplication?: boolean;
}

const anyStages = Object.fromEntries(STAGE_KEYS.map((key) => [key, v.optional(v.unknown())]));
const policyList = parsed('a list of policies, each with intercept(call, next)', (input) =>
  Array.isArray(input) && input.every(isPolicy) ? input : undefined,
);
const presetSchema = options({ ...anyStages, policies: v.optional(policyList) });

export const cancelOnSchema = options({ disconnect: v.optional(flag), deadline: v.optional(flag) });

const moduleSchema = options({
  cancelOn: v.optional(cancelOnSchema),
  defaults: v.optional(options(anyStages)),
  presets: v.optional(v.custom(isPlainObject, 'must be an object with a preset under each name')),
  permanentErrors: v.optional(classList),
  classify: v.optional(callback()),
  scope: v.optional(callback()),
  tenant: v.optional(callback()),
  unknownIf: v.optional(callback()),
  idempotency: v.optional(idempotencyModuleSchema),
  // Worded so that the value is not printed: a bare client holds its password.
  distributedState: v.optional(
    v.custom(
      isDistributedState,
      'takes new RedisDistributedState(client), from nestjs-ballast/redis',
    ),
  ),
});

/** Checks the values that are given, and returns them without defaults, for merging. */
export function checkStage(key: StageKey, input: unknown, where: string): StageOptions {
  const expanded = expand(key, input);
  parse(STAGES[key].schema, expanded, where);
  return merge(expanded as object);
}

export function checkPreset(preset: Preset, where: string): Layer {
  const { policies } = parse(presetSchema, preset, where);
  const layer: Layer = policies ? { policies } : {};
  for (const key of STAGE_KEYS) {
    const input = preset[key];
    if (input === undefined || input === false) continue;
    const stage = (layer[key] = checkStage(key, input, `${where}.${key}`));
    if ('name' in stage) {
      const problem =
        'it takes settings, not a name. Name the state in @Resilience(preset, { name }).';
      throw new ResilienceConfigError(`${where}.${key}`, problem);
    }
  }
  return layer;
}

export function checkModuleOptions(moduleOptions: ResilienceModuleOptions = {}): Configuration {
  const where = 'ResilienceModule';
  const { cancelOn } = parse(moduleSchema, moduleOptions, where);
  const presets = Object.entries(moduleOptions.presets ?? {}).map(
    ([preset, stages]) =>
      [
        parse(name, preset, `${where}: the name of a preset`),
        checkPreset(stages, `${where}: presets.${preset}`),
      ] as const,
  );
  return {
    ...moduleOptions,
    cancelOn,
    defaults: checkPreset(moduleOptions.defaults ?? {}, `${where}: defaults`),
    presets: new Map(presets),
  };
}
