import * as v from 'valibot';
import { canonical } from '../core/fingerprint.js';
import { ResilienceConfigError } from '../core/errors.js';
import type { Host } from '../core/host.js';
import { flag, parse } from '../core/options.js';
import type { Policy } from '../core/policy.js';
import { NEEDS_DISTRIBUTED_STATE } from '../core/stateful.policy.js';
import type { Declared } from './declaration.js';
import { merge } from './merge.js';
import type { Configuration, Layer } from './module-options.js';
import { STAGE_KEYS, type StageKey, type StageOptions, STAGES } from './stages.js';

/** A method or a preset, as far as its stages go. */
export interface StageRequest {
  readonly label: string;
  readonly own: Omit<Declared, 'fallbacks' | 'degrades'>;
  /** What its controller class declares. */
  readonly inherited?: Omit<Declared, 'fallbacks' | 'degrades'>;
  /** Names it, if running it twice is not known to be safe. */
  readonly unsafeWrite?: string;
  readonly hasIdempotent?: boolean;
  readonly handlerSends?: boolean;
}

export interface ResolvedStage {
  readonly key: StageKey;
  readonly name: string;
  readonly where: string;
  /** It only names a state, and takes that state's settings from wherever they are given. */
  readonly isReference: boolean;
  /** Every layer merged, as the user wrote it. */
  options: StageOptions;
  /** The same, parsed and with defaults. */
  settings: StageOptions;
}

export interface ResolvedStages {
  readonly stages: ResolvedStage[];
  readonly policies: readonly Policy[];
  readonly warnings: string[];
}

function presetOf({ label, own, inherited }: StageRequest, { presets }: Configuration): Layer {
  const wanted = (own.preset ?? inherited?.preset)?.preset;
  const preset = wanted === undefined ? {} : presets.get(wanted);
  if (preset) return preset;
  const known = [...presets.keys()].join(', ');
  throw new ResilienceConfigError(
    `@Resilience on ${label}`,
    `there is no preset "${wanted ?? ''}". ` +
      (known
        ? `The presets are: ${known}.`
        : 'Define it in ResilienceModule.forRoot({ presets }).'),
  );
}

function resolveStage(
  key: StageKey,
  request: StageRequest,
  preset: Layer,
  defaults: Layer,
): ResolvedStage | undefined {
  const { label, own, inherited } = request;
  const { decorator, state, repeats } = STAGES[key];
  const fromPreset = preset[key];
  const written =
    own.stages[key] ?? (own.preset && fromPreset ? undefined : inherited?.stages[key]);
  if (!written && !fromPreset) return undefined;

  const { name, ...given } = written ?? {};
  const describesState = Object.keys(given).some((option) => state?.describedBy(option));
  const overrides = repeats
    ? describesState || 'partitionBy' in given
    : Object.keys(given).length > 0;
  const applied = own.preset ?? inherited?.preset;
  const sharedName = state && fromPreset && !overrides && (applied?.name ?? applied?.preset);
  return {
    key,
    name: typeof name === 'string' ? name : sharedName || label,
    where: written ? `@${decorator} on ${label}` : `${key} of preset ${applied?.preset ?? ''}`,
    isReference: name !== undefined && !describesState && !fromPreset,
    options: merge(defaults[key], fromPreset, given),
    settings: {},
  };
}

/** Merges decorators, preset and defaults. `agreeOnNames` completes the result. */
export function resolveStages(request: StageRequest, configuration: Configuration): ResolvedStages {
  const preset = presetOf(request, configuration);
  const resolved: ResolvedStages = { stages: [], policies: preset.policies ?? [], warnings: [] };
  for (const key of STAGE_KEYS) {
    const stage = resolveStage(key, request, preset, configuration.defaults);
    if (!stage) continue;
    const objection = objectionTo(stage, request);
    if (!objection) resolved.stages.push(stage);
    else if (request.own.stages[key]) throw new ResilienceConfigError(stage.where, objection);
    else
      resolved.warnings.push(
        `${request.label} is left without the ${key} of its class or preset: ${objection}`,
      );
  }
  return resolved;
}

function objectionTo(
  { key, options }: ResolvedStage,
  { unsafeWrite, hasIdempotent, handlerSends }: StageRequest,
): string | undefined {
  const { repeats, decorator } = STAGES[key];
  if (key === 'hedge' && hasIdempotent) {
    return '@Hedge runs the method twice at once, which @Idempotent is there to prevent.';
  }
  if (key === 'hedge' && handlerSends) {
    return 'two attempts would write to one response. Return the result instead of taking @Res().';
  }
  if (!repeats || !unsafeWrite || v.safeParse(flag, options.idempotent).output === true)
    return undefined;
  return (
    `running a ${unsafeWrite} twice may repeat its writes. If that is safe, ` +
    `write @${decorator}({ idempotent: true }); or move @${decorator} to the call that may fail.`
  );
}

function stateOptions(key: StageKey, options: StageOptions): StageOptions {
  return Object.fromEntries(
    Object.entries(options).filter(([option]) => STAGES[key].state?.describedBy(option)),
  );
}

function disagreement(a: ResolvedStage, b: ResolvedStage): string | undefined {
  if ('partitionBy' in a.options !== 'partitionBy' in b.options) return 'partitionBy';
  return Object.keys(stateOptions(a.key, { ...a.settings, ...b.settings })).find(
    (option) => canonical(a.settings[option]) !== canonical(b.settings[option]),
  );
}

/** A limit that was meant for the fleet must not quietly become one for each instance. */
export function checkDistributed(
  stages: readonly ResolvedStage[],
  { distributedState, isOutsideApplication }: Configuration,
): void {
  const stage = stages.find(({ settings }) => settings.distributed);
  if (!stage || distributedState || isOutsideApplication) return;
  throw new ResilienceConfigError(stage.where, NEEDS_DISTRIBUTED_STATE);
}

/** Without a resolver, every call would be in one partition. */
export function checkTenant(stages: readonly ResolvedStage[], { tenant, providerOf }: Host): void {
  const stage = stages.find(({ settings }) => settings.partitionBy === 'tenant');
  if (!stage || tenant || !providerOf) return;
  const problem = `partitionBy: 'tenant' needs forRoot({ tenant: (request) => … }).`;
  throw new ResilienceConfigError(stage.where, problem);
}

export function stateId({ key, name }: Pick<ResolvedStage, 'key' | 'name'>): string {
  return `${key} ${name}`;
}

/** Parses every stage, and checks that all users of a name mean the same state by it. */
export function agreeOnNames(stages: readonly ResolvedStage[]): void {
  const declared = new Map<string, ResolvedStage>();
  const declarationsFirst = [false, true].flatMap((isReference) =>
    stages.filter((stage) => stage.isReference === isReference),
  );
  for (const stage of declarationsFirst) {
    const { schema, problemWith, state } = STAGES[stage.key];
    const first = state && declared.get(stateId(stage));
    if (first && stage.isReference) {
      const { recordIf } = first.options;
      stage.options = { recordIf, ...stage.options, ...stateOptions(stage.key, first.options) };
      stage.options = merge(stage.options);
    }
    stage.settings = parse(schema, stage.options, stage.where, problemWith);
    if (!first) declared.set(stateId(stage), stage);

    const option = first && disagreement(first, stage);
    if (option) {
      throw new ResilienceConfigError(
        stage.where,
        `"${stage.name}" is configured in two ways: option "${option}" differs from ` +
          `${first.where}. Give the settings in one place and only the name elsewhere ` +
          '(with partitionBy, if it has one), or use two names.',
      );
    }
  }
}
