import * as v from 'valibot';
import type { CancelOnOptions } from '../context/client.js';
import type { ClassifierOptions } from '../context/services.js';
import type { TenantResolver } from '../context/tenant.js';
import type { PolicyDefinition } from '../contract/definition.js';
import { type DistributedState, isDistributedState } from '../fleet/distributed-state.js';
import type { ScopeFunction } from '../identity/credentials.js';
import { type OverloadOptions, overloadSchema } from '../overload/overload.options.js';
import {
  classList,
  type IdempotencyModuleOptions,
  idempotencyModuleSchema,
} from '../policies/idempotency/idempotency.options.js';
import { callback, flag, name, options, parse, parsed } from '../support/options.js';
import { isObject, isPlainObject } from '../util/objects.js';
import { BUILT_IN, withDefinitions } from './definitions.js';
import { checkOverride, type NamedLayer, type Override } from './overrides.js';
import { anyStages, checkPreset, type Layer, type Preset, type Stages } from './stages.js';

export interface ResilienceModuleOptions extends ClassifierOptions {
  /** Fills in what decorators and presets leave out, and turns no stage on. Default: none. */
  defaults?: Stages;
  /** One entry for each dependency, for `@Resilience(name)`. Default: none. */
  presets?: Record<string, Preset>;
  /** Changes by `Class.method`, preset, policy, HTTP client or `'*'`, which beat all else. Default: none. */
  overrides?: Record<string, Override | undefined>;
  /** Whose request it is, for idempotency keys and stale results. Default: `request.user`'s id. */
  scope?: ScopeFunction;
  /** Whose work it is. Keys and stale results are kept apart by it. Default: none. */
  tenant?: TenantResolver;
  /** Which failures may have had an effect, for every `@Idempotent`. Default: all without evidence. */
  unknownIf?: IdempotencyModuleOptions['unknownIf'];
  /** What of a client cancels all of its request, not just the handler's call. Default: nothing. */
  cancelOn?: CancelOnOptions;
  /** Whether requests are refused early when the event loop cannot keep up. Default: false. */
  overload?: boolean | OverloadOptions;
  /** The store, and values for every `@Idempotent`. Default: a store in memory. */
  idempotency?: IdempotencyModuleOptions;
  /** Where policies marked `distributed` meet: `new RedisDistributedState(client)`. Default: none. */
  distributedState?: DistributedState;
  /** Your own kinds of policy, so that presets and `defaults` can have their stages. Default: none. */
  definitions?: readonly PolicyDefinition[];
}

export interface Configuration extends Omit<
  ResilienceModuleOptions,
  'defaults' | 'presets' | 'overrides'
> {
  /** The built-in ones too, outermost first. */
  readonly definitions: readonly PolicyDefinition[];
  readonly defaults: Layer;
  readonly presets: ReadonlyMap<string, Layer>;
  readonly overrides: readonly NamedLayer[];
  /** Those that were made while it runs. */
  readonly live: readonly NamedLayer[];
  /** For a plain `new Service()`, as in a unit test, where `distributed` has nothing to span. */
  readonly isOutsideApplication?: boolean;
}

export const cancelOnSchema = options({ disconnect: v.optional(flag), deadline: v.optional(flag) });

const moduleSchema = options({
  cancelOn: v.optional(cancelOnSchema),
  overload: v.optional(overloadSchema),
  defaults: v.optional(v.unknown()),
  definitions: v.optional(
    parsed('a list of what definePolicy returns', (input) =>
      Array.isArray(input) && input.every((it) => isObject(it) && 'schema' in it)
        ? input
        : undefined,
    ),
  ),
  presets: v.optional(v.custom(isPlainObject, 'must be an object with a preset under each name')),
  overrides: v.optional(v.custom(isPlainObject, 'must be an object with changes under each name')),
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

export function checkModuleOptions(moduleOptions: ResilienceModuleOptions = {}): Configuration {
  const where = 'ResilienceModule';
  const { cancelOn, overload } = parse(moduleSchema, moduleOptions, where);
  const definitions = withDefinitions(BUILT_IN, moduleOptions.definitions);
  parse(
    options({ defaults: options(anyStages(definitions)) }),
    { defaults: moduleOptions.defaults ?? {} },
    where,
  );
  const presets = Object.entries(moduleOptions.presets ?? {}).map(
    ([preset, stages]) =>
      [
        parse(name, preset, `${where}: the name of a preset`),
        checkPreset(definitions, stages, `${where}: presets.${preset}`),
      ] as const,
  );
  return {
    ...moduleOptions,
    cancelOn,
    overload,
    definitions,
    defaults: checkPreset(definitions, moduleOptions.defaults ?? {}, `${where}: defaults`),
    presets: new Map(presets),
    overrides: Object.entries(moduleOptions.overrides ?? {}).flatMap(([target, override]) =>
      override === undefined
        ? []
        : checkOverride(definitions, target, override, `${where}: overrides['${target}']`),
    ),
    live: [],
  };
}
