import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import type { Options, PolicyDefinition } from '../contract/definition.js';
import { merge } from '../support/merge.js';
import { flag, options, parse } from '../support/options.js';
import { isObject } from '../util/objects.js';
import {
  describesState,
  type ResolvedStage,
  type ResolvedStages,
  type StageRequest,
} from './resolve-stages.js';
import { stateId } from './shared-states.js';
import {
  anyStages,
  checkPreset,
  type Layer,
  settingsOf,
  type Stages,
  type Switch,
} from './stages.js';

export const EVERYTHING = '*';
const FALLBACKS = ['fallback', 'degrade'];
export const SAFE_ONLY = { safeOnly: true, idempotent: false };
const REPEATERS = ['retry', 'hedge'];

/** Changes to the stages of a method, preset, named policy or HTTP client. */
export interface Override extends Stages {
  /** `false` turns off its `@Fallback` and `@Degrade`. Default: unchanged. */
  fallback?: Switch;
}

/** An override that has been checked. */
export interface NamedLayer extends Layer {
  readonly target: string;
  readonly where: string;
  /** Fallbacks that an earlier override has turned off, and this one on again. */
  readonly on?: readonly string[];
  /** An update of a preset, which adds no stage by itself, and which a method's own decorators beat. */
  readonly isOfPreset?: boolean;
}

/** One pipeline on its way to being built. */
export interface Plan {
  readonly request: StageRequest;
  readonly names: readonly string[];
  resolved: ResolvedStages;
}

/** Whether a method is safe to repeat is for its source to say. */
function refuseUnsafe(given: unknown, where: string): void {
  if (!isObject(given)) return;
  if (given.idempotent !== undefined) {
    throw new ResilienceConfigError(
      where,
      '@Idempotent cannot be changed or turned off, since an effect could be doubled.',
    );
  }
  for (const key of REPEATERS) {
    const { idempotent = false, safeOnly = true, retryOnResult } = Object(given[key]) as Options;
    if (!parse(flag, idempotent, where) && parse(flag, safeOnly, where) && !retryOnResult) continue;
    throw new ResilienceConfigError(
      `${where}.${key}`,
      'only a decorator or preset can state that a method is safe to repeat.',
    );
  }
}

export function checkOverride(
  definitions: readonly PolicyDefinition[],
  target: string,
  given: Override,
  where: string,
): NamedLayer {
  refuseUnsafe(given, where);
  const { fallback, ...stages } = parse(
    options({ ...anyStages(definitions), fallback: v.optional(flag) }),
    given,
    where,
  );
  const layer = checkPreset(definitions, stages, where);
  const off = [...(layer.off ?? []), ...(fallback === false ? FALLBACKS : [])];
  return { ...layer, off, on: fallback ? FALLBACKS : [], target, where };
}

/** A stage that the method lacks. Nobody has said that it is safe to repeat, unless its retry does. */
function newStage(
  definition: PolicyDefinition,
  { request, resolved }: Plan,
  { where, target }: NamedLayer,
  defaults: Layer,
): ResolvedStage {
  const { key } = definition;
  const isSafe =
    // An HTTP client judges each request by itself.
    request.own.base !== undefined ||
    resolved.stages.some(({ settings }) => settings.idempotent === true);
  if (key === 'hedge' && !isSafe) {
    throw new ResilienceConfigError(
      `${where}.hedge`,
      `${request.label} is not declared safe to repeat, so it cannot be given a hedge.`,
    );
  }
  const stage = merge(defaults.stages[key], key === 'retry' && !isSafe ? SAFE_ONLY : {});
  return { definition, name: target, where, isReference: false, options: stage, settings: {} };
}

function change(stage: ResolvedStage, changes: Options, where: string): ResolvedStage {
  const { definition, settings } = stage;
  // `@Retry(1)` is how a method turns its preset's retry off.
  const wasOff =
    definition.key === 'retry' && settings.attempts === 1 && settings.idempotent !== true;
  const merged = merge(stage.options, changes, wasOff ? SAFE_ONLY : {});
  const isShared = !Object.keys(changes).some(
    (option) => option === 'partitionBy' || describesState(definition, option),
  );
  return {
    ...stage,
    where: isShared ? stage.where : where,
    options: merged,
    settings: settingsOf(definition, merged, where),
  };
}

function overridden(
  definition: PolicyDefinition,
  plan: Plan,
  layers: readonly NamedLayer[],
  defaults: Layer,
): ResolvedStage[] {
  const { key } = definition;
  const { method, label, own, inherited } = plan.request;
  let stages = plan.resolved.stages.filter((it) => it.definition === definition);
  let isOff = false;
  for (const layer of layers) {
    const { target, where } = layer;
    const written =
      layer.isOfPreset && method ? (own.stages[key] ?? inherited?.stages[key]) : undefined;
    if (!definition.decoratorOnly && (written ?? (layer.isOfPreset && stages.length === 0)))
      continue;
    const changes = layer.stages[key];
    const named = stages.filter(({ name }) => name === target);
    const meant = named.length > 0 && target !== label ? named : stages;
    if (layer.off?.includes(key) && meant.length < stages.length)
      stages = stages.filter((it) => !meant.includes(it));
    else if (layer.off?.includes(key)) isOff = true;
    else if (changes ?? layer.on?.includes(key)) isOff = false;
    if (!changes) continue;

    if (meant.length > 1 && target !== EVERYTHING) {
      const problem = `${label} has several. Change one by its name: ${meant.map(({ name }) => name).join(', ')}.`;
      throw new ResilienceConfigError(`${where}.${key}`, problem);
    }
    const changed = (stage: ResolvedStage): ResolvedStage =>
      change(stage, changes, `${where}.${key}`);
    if (stages.length > 0) {
      stages = stages.map((it) => (meant.includes(it) ? changed(it) : it));
    } else if (target !== EVERYTHING) {
      const stage = changed(newStage(definition, plan, layer, defaults));
      const siblings = Object.fromEntries(
        plan.resolved.stages.map((it) => [it.definition.key, it.settings]),
      );
      const hasEffects =
        key === 'retry' && siblings.idempotent && !siblings.idempotent.transactional;
      const objection = hasEffects
        ? `${label} has @Idempotent, and only its source can say that a part of it may be repeated.`
        : definition.check?.(stage.settings, { method, siblings, isOwn: false });
      if (objection && target === label && (method ?? !(own.preset ?? inherited?.preset)))
        throw new ResilienceConfigError(`${where}.${key}`, objection);
      if (!objection) stages = [stage];
    }
  }
  return isOff ? [] : stages;
}

/** `groups` are the boot's overrides and then the live ones. In each, a narrower name beats a wider one. */
export function applyOverrides(
  plans: readonly Plan[],
  groups: readonly (readonly NamedLayer[])[],
  {
    definitions,
    defaults,
  }: { readonly definitions: readonly PolicyDefinition[]; readonly defaults: Layer },
): void {
  const before = new Map(plans.map((plan) => [plan, plan.resolved.stages]));
  for (const plan of plans) {
    const layers = groups.flatMap((group) =>
      [EVERYTHING, ...plan.names].flatMap((name) => group.filter(({ target }) => target === name)),
    );
    if (layers.length === 0) continue;
    const stages = definitions.flatMap((definition) =>
      overridden(definition, plan, layers, defaults),
    );
    plan.resolved = { ...plan.resolved, stages };
  }
  // As with a decorator, a method whose settings differ from those of a shared state gets its own.
  for (const [plan, earlier] of before) {
    const { label } = plan.request;
    for (const stage of plan.resolved.stages) {
      const isOwnChange = groups
        .flat()
        .some(
          ({ target, where, isOfPreset }) =>
            !isOfPreset && target === label && stage.where.startsWith(`${where}.`),
        );
      if (!isOwnChange || earlier.includes(stage) || !stage.definition.state) continue;
      const isShared = plans.some(
        (other) =>
          other !== plan && other.resolved.stages.some((it) => stateId(it) === stateId(stage)),
      );
      if (isShared) Object.assign(stage, { name: label });
    }
  }
}
