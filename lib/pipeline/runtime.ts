import type { Type } from '@nestjs/common';
import { ResilienceConfigError } from '../core/errors.js';
import { Host } from '../core/host.js';
import type { IdempotencyStore } from '../idempotency/idempotency-store.js';
import { MemoryIdempotencyStore } from '../idempotency/memory-idempotency.store.js';
import { declaredMethods, type MethodDeclaration } from './declaration.js';
import type { HandlerProvider, Surroundings } from './method.js';
import { merge } from './merge.js';
import { methodPipeline } from './method-pipeline.js';
import { traitsOf } from './method-traits.js';
import { checkPreset, type Configuration, type Layer } from './module-options.js';
import { type FixedLinks, Pipeline } from './pipeline.js';
import {
  agreeOnNames,
  checkDistributed,
  checkTenant,
  resolveStages,
  type StageRequest,
} from './resolve-stages.js';
import { SharedStates } from './shared-states.js';
import { type Preset, STAGE_KEYS } from './stages.js';

/** A decorated method as one class has it. Subclasses inherit the method, not its state. */
type Member = readonly [Type, MethodDeclaration];

const constructDirectly: HandlerProvider = (handler) => () => new handler();

/** All pipelines and state of one application, or of one instance that has no application. */
export class Runtime implements Surroundings {
  readonly states: SharedStates;
  /** Every method's pipeline, and every preset's. */
  pipelines: readonly Pipeline[] = [];
  private readonly byMember = new Map<MethodDeclaration, Map<Type, Pipeline>>();
  private readonly byPreset = new Map<string, Pipeline>();
  private readonly firstByName = new Map<string, Type>();
  private readonly adopted = new Set<Type>();
  private readonly initialConfiguration: Configuration;
  private memoryStore: IdempotencyStore | undefined;

  constructor(
    public configuration: Configuration,
    readonly host = new Host(),
    readonly provideHandler = constructDirectly,
  ) {
    this.states = new SharedStates(host, configuration.distributedState);
    this.initialConfiguration = configuration;
    host.classifier = configuration;
    host.tenant = configuration.tenant;
    host.cancelOn = configuration.cancelOn ?? {};
    for (const preset of configuration.presets.keys()) {
      this.byPreset.set(
        preset,
        new Pipeline(host, { label: preset, own: { stages: {}, preset: { preset } } }),
      );
    }
    this.pipelines = [...this.byPreset.values()];
  }

  /** Builds the pipelines of these classes together, so that they can share names. */
  adopt(types: Iterable<Type>): void {
    const fresh = [...new Set(types)].filter((type) => !this.adopted.has(type));
    this.add(
      fresh.flatMap((type) =>
        declaredMethods(type.prototype as object).map((method): Member => [type, method]),
      ),
    );
    for (const type of fresh) this.adopted.add(type);
  }

  /** `alone` leaves the other methods of the class for later. */
  pipelineOf(type: Type, declaration: MethodDeclaration, alone = false): Pipeline {
    const known = this.byMember.get(declaration)?.get(type);
    if (known) return known;
    // What remains after adoption is a static method, or one that is reached through `super`.
    if (alone || this.adopted.has(type)) this.add([[type, declaration]]);
    else this.adopt([type]);
    return this.pipelineOf(type, declaration);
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

  /** Adds a pipeline that belongs to no method, such as an HTTP client's. */
  addPipeline(request: StageRequest, fixed?: FixedLinks): Pipeline {
    const pipeline = new Pipeline(this.host, request, false, fixed);
    this.assemble([...this.pipelines, pipeline], this.configuration);
    return pipeline;
  }

  /** Changes a preset field by field. `false` turns a stage off. */
  update(name: string, changes: Preset): void {
    this.presetPipeline(name);
    const presets = new Map(this.configuration.presets);
    const changed = checkPreset(changes, `update of ${name}`);
    const preset: Layer = { ...presets.get(name), ...changed };
    for (const key of STAGE_KEYS) {
      if (changes[key] === false) preset[key] = undefined;
      else if (changed[key]) preset[key] = merge(presets.get(name)?.[key], changed[key]);
    }
    this.assemble(this.pipelines, { ...this.configuration, presets: presets.set(name, preset) });
  }

  /** Back to how it was at boot, except for what a store of the user's own holds. */
  reset(): void {
    this.memoryStore = undefined;
    this.states.keepOnly([]);
    for (const pipeline of this.pipelines) pipeline.reset();
    this.assemble(this.pipelines, this.initialConfiguration);
  }

  defaultStore(where: string): IdempotencyStore {
    if (process.env.NODE_ENV === 'production') {
      throw new ResilienceConfigError(
        where,
        'in production it needs a store that outlives the process: pass one to ' +
          'forRoot({ idempotency: { store } }). To accept losing keys on restart, ' +
          'pass new MemoryIdempotencyStore().',
      );
    }
    return (this.memoryStore ??= new MemoryIdempotencyStore());
  }

  private add(members: readonly Member[]): void {
    const labels = new Set(this.pipelines.map(({ label }) => label));
    const added = members.map(([type, declaration]) => {
      const { holder, key } = declaration;
      const name = `${type.name}.${String(key)}`;
      let label = name;
      for (let twin = 2; labels.has(label); twin++) label = `${name}#${twin}`;
      labels.add(label);
      const members = typeof holder === 'function' ? type : (type.prototype as object);
      const hasNamesake = (this.firstByName.get(name) ?? type) !== type;
      if (!hasNamesake) this.firstByName.set(name, type);
      const method = { label, hasNamesake, type, members, key, traits: traitsOf(holder, key) };
      return { type, declaration, pipeline: methodPipeline(method, declaration, this) };
    });

    this.assemble(
      [...this.pipelines, ...added.map(({ pipeline }) => pipeline)],
      this.configuration,
    );
    for (const { type, declaration, pipeline } of added) {
      const byType = this.byMember.get(declaration) ?? new Map<Type, Pipeline>();
      this.byMember.set(declaration, byType.set(type, pipeline));
    }
  }

  /** Checks everything before it changes anything. */
  private assemble(pipelines: readonly Pipeline[], configuration: Configuration): void {
    const plans = pipelines.map((pipeline) => ({
      pipeline,
      resolved: resolveStages(pipeline.request, configuration),
    }));
    const stages = plans.flatMap(({ resolved }) => resolved.stages);
    agreeOnNames(stages);
    checkDistributed(stages, configuration);
    checkTenant(stages, this.host);

    this.configuration = configuration;
    this.pipelines = pipelines;
    for (const { pipeline, resolved } of plans) {
      pipeline.assemble(resolved, this.states);
      for (const warning of resolved.warnings) this.host.log.warnOnce(warning);
    }
    this.states.keepOnly(stages);
  }
}
