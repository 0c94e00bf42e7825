import { ResilienceConfigError } from '../classify/errors.js';
import type { ApplicationServices } from '../context/services.js';
import type {
  Erased,
  Inspection,
  Options,
  PolicyDefinition,
  Subject,
} from '../contract/definition.js';
import type { Policy } from '../core/contract.js';
import { Listeners } from '../support/collections/listeners.js';
import { merge } from '../support/merge.js';
import { ignore, isPlainObject } from '../util/objects.js';
import { kindOf, withDefinitions } from './definitions.js';
import { type LiveChange, LiveChanges } from './live-changes.js';
import type { Configuration } from './module-options.js';
import { namesOf } from './names.js';
import {
  applyOverrides,
  checkOverride,
  type NamedLayer,
  type Override,
  refuseUnsafe,
} from './overrides.js';
import { type Builder, Pipeline } from './pipeline.js';
import { type ResolvedStage, resolveStages } from './resolve-stages.js';
import { type AnyStates, checkSharedState, SharedStates } from './shared-states.js';
import { checkPreset, type Layer } from './stages.js';

function updated(preset: Layer, { stages, off = [], policies, classify }: Layer): Layer {
  const merged = Object.entries(merge(preset.stages, stages)).filter(([key]) => !off.includes(key));
  return {
    stages: Object.fromEntries(merged) as Layer['stages'],
    policies: policies ?? preset.policies,
    classify: classify ?? preset.classify,
  };
}

/** All pipelines and state of one application, or of one instance or client that has none. */
export class Runtime implements Builder {
  readonly states: SharedStates;
  readonly moduleOptions: Options;
  readonly shared = new Map<string, unknown>();
  readonly changes = new LiveChanges(this);
  /** Tells that pipelines were added or changed. */
  readonly rebuilt = new Listeners<undefined>(ignore);
  outermost: Policy | undefined;
  /** Every method's pipeline, every client's and every preset's. */
  pipelines: readonly Pipeline[];
  private readonly byPreset = new Map<string, Pipeline>();
  private readonly initialPresets: Configuration['presets'];

  constructor(
    public configuration: Configuration,
    readonly services: ApplicationServices,
  ) {
    this.states = new SharedStates(services);
    this.moduleOptions = { ...configuration };
    this.initialPresets = configuration.presets;
    services.classifier = configuration;
    services.tenant = configuration.tenant;
    services.cancelOn = configuration.cancelOn ?? {};
    for (const label of configuration.presets.keys()) {
      this.byPreset.set(
        label,
        new Pipeline(services, { label, own: { stages: {}, preset: { preset: label } } }),
      );
    }
    this.pipelines = [...this.byPreset.values()];
  }

  presetPipeline(name: string): Pipeline {
    const pipeline = this.byPreset.get(name);
    if (pipeline) return pipeline;
    const known = [...this.byPreset.keys()].join(', ') || 'none';
    throw new ResilienceConfigError(
      `Preset "${name}"`,
      `there is none. The presets are: ${known}.`,
    );
  }

  /** Builds these together, so that they can share names. */
  add(pipelines: readonly Pipeline[]): void {
    const declared = pipelines.flatMap(({ request }) => [request.own, request.inherited]);
    const added = declared.flatMap((it) => it?.definitions ?? []);
    const definitions = withDefinitions(this.configuration.definitions, added);
    this.build([...this.pipelines, ...pipelines], { ...this.configuration, definitions });
  }

  /** Every name that an override or an update can have as its target. */
  get names(): string[] {
    return this.pipelines.flatMap(({ names }) => names);
  }

  /** Throws for changes that are wrong by themselves. */
  checkUpdate(target: string, changes: object): Layer {
    const { definitions } = this.configuration;
    const where = `update of ${target}`;
    if (!this.byPreset.has(target)) return checkOverride(definitions, target, changes, where);
    if (!isPlainObject(changes)) return checkPreset(definitions, changes, where);
    refuseUnsafe(changes, where);
    const { fallback, ...preset } = changes as Override;
    checkOverride(definitions, target, { fallback }, where);
    return checkPreset(definitions, preset, where);
  }

  /** Makes these the live changes. If they do not fit together, it throws and nothing changes. */
  applyChanges(changes: ReadonlyMap<string, Pick<LiveChange, 'updates'>>): void {
    const presets = new Map(this.initialPresets);
    const live: NamedLayer[] = [];
    for (const [target, { updates }] of changes) {
      for (const update of updates) {
        const preset = presets.get(target);
        if (preset) presets.set(target, updated(preset, this.checkUpdate(target, update)));
        const override = preset ? { fallback: update.fallback as Override['fallback'] } : update;
        live.push(
          checkOverride(this.configuration.definitions, target, override, `update of ${target}`),
        );
      }
    }
    try {
      this.build(this.pipelines, { ...this.configuration, presets, live });
    } catch (error) {
      // A definition's `create` may have thrown after other pipelines were built.
      this.build(this.pipelines, this.configuration);
      throw error;
    }
  }

  /** Back to how it was at boot, except for what a store of the user's own holds. */
  reset(): void {
    this.shared.clear();
    this.changes.clear();
    this.states.keepOnly([]);
    for (const pipeline of this.pipelines) pipeline.reset();
    this.applyChanges(new Map());
  }

  async erase(subject: Subject): Promise<Erased> {
    const total = { records: 0, staleCopies: 0, running: 0 };
    for (const definition of this.configuration.definitions) {
      const shared = this.shared.get(kindOf(definition));
      const erased = await definition.erase?.(subject, {
        moduleOptions: this.moduleOptions,
        shared,
      });
      for (const count of ['records', 'staleCopies', 'running'] as const)
        total[count] += erased?.[count] ?? 0;
    }
    return total;
  }

  close(): void {
    this.services.close.notify(undefined);
    this.changes.clear();
    this.states.dispose();
  }

  /** Each kind of policy that shows its state, with the states that the application has of it. */
  inspect(): { definition: PolicyDefinition; inspection: Inspection<unknown>; all: AnyStates[] }[] {
    return this.configuration.definitions.flatMap((definition) => {
      const { inspect: inspection } = definition;
      return inspection
        ? [{ definition, inspection, all: this.states.of(definition) as AnyStates[] }]
        : [];
    });
  }

  /** Checks all settings before it changes anything. */
  private build(pipelines: readonly Pipeline[], configuration: Configuration): void {
    const plans = pipelines.map((pipeline) => {
      const { request } = pipeline;
      const resolved = resolveStages(request, configuration);
      return { pipeline, request, resolved, names: namesOf(request, resolved.stages) };
    });
    const allStages = (): ResolvedStage[] => plans.flatMap(({ resolved }) => resolved.stages);
    checkSharedState(allStages(), configuration, this.services);
    const groups = [configuration.overrides, configuration.live];
    if (groups.flat().length > 0) {
      // Each has the settings of its name by now, and an override must not be replaced by those.
      for (const stage of allStages()) stage.isReference = false;
      applyOverrides(plans, groups, configuration);
      checkSharedState(allStages(), configuration, this.services);
    }

    for (const { pipeline, resolved, names } of plans) {
      pipeline.names = names;
      pipeline.build(resolved, this);
      for (const warning of resolved.warnings) this.services.log.warnOnce(warning);
    }
    this.configuration = configuration;
    this.pipelines = pipelines;
    this.states.keepOnly(allStages());
    this.rebuilt.notify(undefined);
  }
}
