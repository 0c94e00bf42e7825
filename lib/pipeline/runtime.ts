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
import { ignore } from '../util/objects.js';
import { kindOf, withDefinitions } from './definitions.js';
import { type LiveChange, LiveChanges } from './live-changes.js';
import type { Configuration } from './module-options.js';
import { namesOf } from './names.js';
import { applyOverrides, checkOverride, type NamedLayer, SAFE_ONLY } from './overrides.js';
import { type Builder, Pipeline } from './pipeline.js';
import { type ResolvedStage, resolveStages } from './resolve-stages.js';
import { type AnyStates, checkSharedState, SharedStates } from './shared-states.js';
import { checkPreset, type Layer } from './stages.js';

/** Only the preset as it was written can say that its methods are safe to repeat. */
function updated(preset: Layer, update: Layer, { stages: written }: Layer, where: string): Layer {
  const { stages, off = [], policies, classify } = update;
  const { retry = { attempts: 1 }, hedge } = written;
  if (stages.hedge && !hedge && !retry.idempotent) {
    throw new ResilienceConfigError(
      `${where}.hedge`,
      'the preset is not declared safe to repeat, so it cannot be given a hedge.',
    );
  }
  const { safeOnly, idempotent } =
    Number(retry.attempts) === 1 && !retry.idempotent ? SAFE_ONLY : retry;
  const safety = stages.retry && { retry: { safeOnly, idempotent } };
  const merged = Object.entries(merge(preset.stages, safety, stages)).filter(
    ([key]) => !off.includes(key),
  );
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

  /** Makes these the live changes. If one is wrong, it throws and nothing changes. */
  applyChanges(all: readonly LiveChange[]): void {
    const { definitions } = this.configuration;
    const presets = new Map(this.initialPresets);
    const live = all.map(({ target, changes }): NamedLayer => {
      const where = `update of ${target}`;
      const [written, preset] = [this.initialPresets.get(target), presets.get(target)];
      if (!written || !preset) return checkOverride(definitions, target, changes, where);
      const { policies, classify, ...stages } = changes;
      const layer = checkOverride(definitions, target, stages, where);
      const own = checkPreset(definitions, { policies, classify }, where);
      presets.set(
        target,
        updated(preset, { ...own, stages: layer.stages, off: layer.off }, written, where),
      );
      return { ...layer, isOfPreset: true };
    });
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
    this.applyChanges([]);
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
