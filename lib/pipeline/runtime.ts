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
import { merge } from '../support/merge.js';
import { kindOf, withDefinitions } from './definitions.js';
import type { Configuration } from './module-options.js';
import { type Builder, Pipeline } from './pipeline.js';
import { resolveStages } from './resolve-stages.js';
import { type AnyStates, checkSharedState, SharedStates } from './shared-states.js';
import { checkPreset, type Preset } from './stages.js';

/** All pipelines and state of one application, or of one instance or client that has none. */
export class Runtime implements Builder {
  readonly states: SharedStates;
  readonly moduleOptions: Options;
  readonly shared = new Map<string, unknown>();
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

  /** Changes a preset field by field. `false` turns a stage off. */
  update(name: string, changes: Preset): void {
    this.presetPipeline(name);
    const { definitions } = this.configuration;
    const presets = new Map(this.configuration.presets);
    const changed = checkPreset(definitions, changes, `update of ${name}`);
    const stages = merge(presets.get(name)?.stages, changed.stages) as Record<
      string,
      Options | undefined
    >;
    for (const [key, value] of Object.entries(changes))
      if (value === false) stages[key] = undefined;
    presets.set(name, { stages, policies: changed.policies ?? presets.get(name)?.policies });
    try {
      this.build(this.pipelines, { ...this.configuration, presets });
    } catch (error) {
      // A definition's `create` may have thrown after other pipelines were built.
      this.build(this.pipelines, this.configuration);
      throw error;
    }
  }

  /** Back to how it was at boot, except for what a store of the user's own holds. */
  reset(): void {
    this.shared.clear();
    this.states.keepOnly([]);
    for (const pipeline of this.pipelines) pipeline.reset();
    this.build(this.pipelines, { ...this.configuration, presets: this.initialPresets });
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
    const plans = pipelines.map((pipeline) => ({
      pipeline,
      resolved: resolveStages(pipeline.request, configuration),
    }));
    const stages = plans.flatMap(({ resolved }) => resolved.stages);
    checkSharedState(stages, configuration, this.services);

    for (const { pipeline, resolved } of plans) {
      pipeline.build(resolved, this);
      for (const warning of resolved.warnings) this.services.log.warnOnce(warning);
    }
    this.configuration = configuration;
    this.pipelines = pipelines;
    this.states.keepOnly(stages);
  }
}
