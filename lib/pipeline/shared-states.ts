import { ResilienceConfigError } from '../classify/errors.js';
import type { ApplicationServices } from '../context/services.js';
import type { Options, PolicyDefinition, StatesOf } from '../contract/definition.js';
import type { PolicyEvent, Services } from '../core/contract.js';
import {
  type Identity,
  Partitions,
  type SharingSettings,
  type State,
} from '../support/partitions.js';
import { canonical } from '../support/values/fingerprint.js';
import type { Configuration } from './module-options.js';
import { describesState, type ResolvedStage } from './resolve-stages.js';
import { settingsOf } from './stages.js';

export const NEEDS_DISTRIBUTED_STATE =
  'option "distributed" needs an application with ResilienceModule.forRoot({ distributedState: ' +
  'new RedisDistributedState(client) }), and works in its decorators, presets and ' +
  'ResilientHttpModule clients.';

export type AnyStates = Partitions<SharingSettings, State<SharingSettings>>;

export function stateId({ definition, name }: ResolvedStage): string {
  return `${definition.key} ${name}`;
}

function pick(options: Options, counts: (option: string) => boolean | undefined): Options {
  return Object.fromEntries(Object.entries(options).filter(([option]) => counts(option)));
}

function disagreement(a: ResolvedStage, b: ResolvedStage): string | undefined {
  if ('partitionBy' in a.options !== 'partitionBy' in b.options) return 'partitionBy';
  const text = (value: unknown): string =>
    typeof value === 'function' ? String(value) : canonical(value);
  return Object.keys({ ...a.settings, ...b.settings }).find(
    (option) =>
      describesState(a.definition, option) && text(a.settings[option]) !== text(b.settings[option]),
  );
}

/** Completes every stage, and checks that all users of a name mean the same state by it. */
export function checkSharedState(
  stages: readonly ResolvedStage[],
  { distributedState, isOutsideApplication }: Configuration,
  { tenant, providerOf }: ApplicationServices,
): void {
  const declared = new Map<string, ResolvedStage>();
  for (const stage of stages.toSorted((a, b) => Number(a.isReference) - Number(b.isReference))) {
    const { definition, where } = stage;
    const refuse = (problem: string): never => {
      throw new ResilienceConfigError(where, problem);
    };
    const first = definition.state && declared.get(stateId(stage));
    if (!first) declared.set(stateId(stage), stage);
    if (first && stage.isReference) {
      const perMethod = pick(first.options, (option) => definition.state?.except?.includes(option));
      const shared = pick(first.options, (option) => describesState(definition, option));
      stage.options = { ...perMethod, ...stage.options, ...shared };
      stage.settings = settingsOf(definition, stage.options, where);
    }
    const problem = definition.validate?.(stage.settings);
    if (problem) refuse(problem);

    const option = first && disagreement(first, stage);
    if (option) {
      refuse(
        `"${stage.name}" is configured in two ways: option "${option}" differs from ` +
          `${first.where}. Give the settings in one place and only the name elsewhere ` +
          '(with partitionBy, if it has one), or use two names.',
      );
    }
    // A limit that was meant for the fleet, or for each tenant, must not quietly become another.
    const { distributed, partitionBy } = stage.settings;
    if (distributed && !distributedState && !isOutsideApplication) refuse(NEEDS_DISTRIBUTED_STATE);
    if (partitionBy === 'tenant' && !tenant && providerOf) {
      refuse(`partitionBy: 'tenant' needs forRoot({ tenant: (request) => … }).`);
    }
  }
}

export function createStates(
  { state }: PolicyDefinition,
  settings: Options,
  identity: Identity,
  moduleOptions: Options,
): AnyStates | undefined {
  const create = (own: SharingSettings, whose: Identity): State<SharingSettings> =>
    state?.create(own, whose, moduleOptions) as State<SharingSettings>;
  const whose = settings.observe ? { ...identity, observed: true } : identity;
  return state && new Partitions(create, settings as unknown as SharingSettings, whose);
}

/** The breakers, bulkheads, limits and budgets of one application, by name. */
export class SharedStates {
  private readonly byId = new Map<string, { key: string; states: AnyStates }>();

  constructor(private readonly services: Services) {}

  /** The state under a stage's name. It lives on through updates. */
  for(stage: ResolvedStage, moduleOptions: Options): AnyStates | undefined {
    const { definition, name } = stage;
    const settings = stage.settings as unknown as SharingSettings;
    const known = this.byId.get(stateId(stage))?.states;
    const { partitionBy, distributed, observe } = known?.settings ?? settings;
    const isAlike = distributed === settings.distributed && observe === settings.observe;
    if (known && !partitionBy === !settings.partitionBy && isAlike) {
      known.configure(settings);
      return known;
    }
    known?.dispose();
    const identity = { services: this.services, policy: name };
    const states = createStates(definition, stage.settings, identity, moduleOptions);
    if (states) this.byId.set(stateId(stage), { key: definition.key, states });
    return states;
  }

  /** Forgets the states that none of these stages uses. */
  keepOnly(stages: readonly ResolvedStage[]): void {
    const used = new Set(stages.map(stateId));
    for (const [id, { states }] of this.byId) {
      if (used.has(id)) continue;
      states.dispose();
      this.byId.delete(id);
    }
  }

  of<Settings, T, Event extends PolicyEvent>({
    key,
  }: PolicyDefinition<Settings, T, Event>): StatesOf<Settings, T>[] {
    const found = [...this.byId.values()].filter((entry) => entry.key === key);
    return found.map(({ states }) => states as unknown as StatesOf<Settings, T>);
  }

  dispose(): void {
    for (const { states } of this.byId.values()) states.dispose();
  }
}
