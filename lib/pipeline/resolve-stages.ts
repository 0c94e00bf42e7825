import { ResilienceConfigError } from '../classify/errors.js';
import type { CancelOnOptions } from '../context/client.js';
import type { PriorityLevel } from '../context/shared-keys.js';
import type { Options, PolicyDefinition } from '../contract/definition.js';
import type { Method } from '../contract/method.js';
import type { Policy } from '../core/contract.js';
import { merge } from '../support/merge.js';
import { LEARNT_PRESET } from './learnt-preset.js';
import type { Configuration } from './module-options.js';
import { type Layer, settingsOf } from './stages.js';

/** What the decorators on one method, or on one controller class, ask for. */
export interface Declared {
  /** By key, the options of each policy of that kind. */
  stages: Record<string, Options[] | undefined>;
  /** Those among them that are the user's own. */
  definitions?: PolicyDefinition[];
  /** Without the name of a preset, it is the learnt one. */
  preset?: { readonly preset?: string; readonly name?: string };
  /** For an HTTP client: the stages of its preset that it does without, and what lies below all settings. */
  off?: readonly string[];
  base?: Layer['stages'];
  priority?: PriorityLevel;
  cancelOn?: CancelOnOptions;
  detached?: boolean;
  /** For the log, where the decorators do not say for certain in which order they stand. */
  assumedOrder?: string;
}

/** A method, a preset or a client that wants a pipeline. */
export interface StageRequest {
  readonly label: string;
  readonly own: Declared;
  /** What its controller class declares. */
  readonly inherited?: Declared;
  readonly method?: Method;
}

export interface ResolvedStage {
  readonly definition: PolicyDefinition;
  readonly name: string;
  readonly where: string;
  /** It only names a state, and takes that state's settings from wherever they are given. */
  isReference: boolean;
  /** Every layer merged, as the user wrote it. */
  options: Options;
  /** The same, parsed and with defaults. */
  settings: Options;
}

export interface ResolvedStages {
  readonly stages: ResolvedStage[];
  readonly policies: readonly Policy[] | undefined;
  readonly classify: Layer['classify'];
  readonly warnings: string[];
}

function presetOf({ label, own, inherited }: StageRequest, { presets }: Configuration): Layer {
  const applied = own.preset ?? inherited?.preset;
  const wanted = applied?.preset;
  if (wanted === undefined) return applied ? LEARNT_PRESET : { stages: {} };
  const preset = presets.get(wanted);
  if (preset) return preset;
  const known = [...presets.keys()].join(', ');
  throw new ResilienceConfigError(
    `@Resilience on ${label}`,
    `there is no preset "${wanted}". ` +
      (known
        ? `The presets are: ${known}.`
        : 'Define it in ResilienceModule.forRoot({ presets }). In a unit test, call passThrough() from nestjs-ballast/testing.'),
  );
}

function stagesOf(
  definition: PolicyDefinition,
  { label, own, inherited }: StageRequest,
  preset: Layer,
  defaults: Layer,
): ResolvedStage[] {
  const { key, decorator, state } = definition;
  if (own.off?.includes(key)) return [];
  const fromPreset = preset.stages[key];
  const written =
    own.stages[key] ?? (own.preset && fromPreset ? undefined : inherited?.stages[key]);
  const applied = own.preset ?? inherited?.preset;
  const isLearnt = preset === LEARNT_PRESET;
  const origin = isLearnt ? `@Resilience on ${label}` : `${key} of preset ${applied?.preset ?? ''}`;
  const where = written ? `@${decorator} on ${label}` : origin;

  const stages = (written ?? (fromPreset ? [{}] : [])).map((entry: Options): ResolvedStage => {
    const { name, ...given } = entry;
    const names = Object.keys(given);
    const setsState = names.some((option) => describesState(definition, option));
    const overrides = state?.only ? setsState || 'partitionBy' in given : names.length > 0;
    const sharedName = state && fromPreset && !overrides && (applied?.name ?? applied?.preset);
    const isReference = name !== undefined && !setsState && (!fromPreset || isLearnt);
    // Whatever the user has written goes before what would be learnt.
    const layers = [defaults.stages[key], isReference && !state?.only ? undefined : fromPreset];
    const options = definition.decoratorOnly
      ? entry
      : merge(own.base?.[key], ...(isLearnt ? layers.reverse() : layers), given);
    return {
      definition,
      name: typeof name === 'string' ? name : sharedName || label,
      where,
      isReference,
      options,
      settings: settingsOf(definition, options, where),
    };
  });
  // A tenant waits for its own limit before the common one. One order everywhere rules out a deadlock.
  const rank = ({ options, name }: ResolvedStage): string =>
    (options.partitionBy ? 'a' : 'b') + name;
  return state ? stages.sort((a, b) => (rank(a) < rank(b) ? -1 : 1)) : stages;
}

/** Merges decorators, preset and defaults. `checkSharedState` completes the result. */
export function resolveStages(request: StageRequest, configuration: Configuration): ResolvedStages {
  const { label, own, method } = request;
  const { definitions, defaults } = configuration;
  const preset = presetOf(request, configuration);
  const wanted = definitions.flatMap((definition) =>
    stagesOf(definition, request, preset, defaults),
  );
  const siblings = Object.fromEntries(
    wanted.map(({ definition, settings }) => [definition.key, settings]),
  );
  const warnings: string[] = [];
  const stages = wanted.filter(({ definition, settings, where }) => {
    const { key } = definition;
    const isOwn = own.stages[key] !== undefined;
    const objection = definition.check?.(settings, { method, siblings, isOwn });
    if (objection && isOwn) throw new ResilienceConfigError(where, objection);
    if (objection && method && preset !== LEARNT_PRESET)
      warnings.push(`${label} is left without the ${key} of its class or preset: ${objection}`);
    return !objection;
  });
  return { stages, policies: preset.policies, classify: preset.classify, warnings };
}

/** Whether an option describes the shared state, rather than one method's use of it. */
export function describesState({ state }: PolicyDefinition, option: string): boolean {
  return (
    state?.only?.includes(option) ??
    !['name', 'partitionBy', ...(state?.except ?? [])].includes(option)
  );
}
