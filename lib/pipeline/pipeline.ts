import { isDeepStrictEqual } from 'node:util';
import type { CancelOnOptions } from '../context/client.js';
import { measure } from '../context/measure.js';
import type { MethodSite } from '../context/method-invocation.js';
import type { ApplicationServices } from '../context/services.js';
import { PRIORITY } from '../context/shared-keys.js';
import type { BuildContext, Options } from '../contract/definition.js';
import { chain } from '../core/chain.js';
import type { Next, Policy } from '../core/contract.js';
import { MethodStats } from '../support/stats/method-stats.js';
import { kindOf } from './definitions.js';
import type { ResolvedStage, ResolvedStages, StageRequest } from './resolve-stages.js';
import type { SharedStates } from './shared-states.js';

/** One link of a pipeline, for people to read. Durations are in milliseconds. */
export interface LinkDescription {
  readonly kind: string;
  readonly name: string;
  readonly settings: Readonly<Record<string, unknown>>;
}

export type BuiltLink = LinkDescription & { readonly policy: Policy };

/** What the runtime gives to the pipelines that it builds. */
export interface Builder {
  readonly states: SharedStates;
  readonly moduleOptions: Options;
  readonly shared: Map<string, unknown>;
  /** Goes around every pipeline, as the testing kit does. */
  readonly outermost: Policy | undefined;
}

function memo(values: Map<string, unknown>, key: string): BuildContext['keep'] {
  return <T>(create: () => T): T => {
    if (!values.has(key)) values.set(key, create());
    return values.get(key) as T;
  };
}

/** The chain of one method, preset or client. */
export class Pipeline implements MethodSite {
  readonly label: string;
  readonly isHandler: boolean;
  readonly isEventStream: boolean | undefined;
  readonly isDetached: boolean | undefined;
  readonly keepsObservables: boolean;
  /** What an override or a test's fault can call it. */
  names: readonly string[] = [];
  needsContext = true;
  stats = new MethodStats();
  run: Next = chain([]);
  description: LinkDescription[] = [];
  private readonly kept = new Map<string, unknown>();
  private builtFrom: { stages: unknown; extras: unknown[] } | undefined;

  constructor(
    public services: ApplicationServices,
    readonly request: StageRequest,
    /** Reorders or wraps the links, where the usual chain does not fit. */
    private readonly arrange = (links: BuiltLink[]): BuiltLink[] => links,
  ) {
    this.label = request.label;
    this.isHandler = request.method?.transport !== undefined;
    this.isEventStream = request.method?.isEventStream;
    // A decorator on a provider's class was not chosen for this method, and must not break it.
    this.keepsObservables = request.inherited !== undefined && !this.isHandler;
    this.isDetached = request.own.detached ?? request.inherited?.detached;
  }

  get cancelOn(): CancelOnOptions | undefined {
    const { own, inherited } = this.request;
    const given = own.cancelOn ?? inherited?.cancelOn;
    return given && { ...this.services.cancelOn, ...given };
  }

  get hasFallback(): boolean {
    return this.description.some(({ kind }) => kind === 'fallback' || kind === 'degrade');
  }

  /** Forgets all that it has counted, cached and learnt. It must be built again. */
  reset(): void {
    this.stats = new MethodStats();
    this.kept.clear();
    this.builtFrom = undefined;
  }

  /** Does nothing if nothing has changed. Calls in flight finish on the chain they began on. */
  build({ stages, policies, classify }: ResolvedStages, builder: Builder): void {
    const { outermost } = builder;
    const from = {
      stages: stages.map(({ definition, name, options }) => [definition, name, options]),
      extras: [policies, outermost, classify],
    };
    const isSame = this.builtFrom?.extras.every((it, index) => it === from.extras[index]);
    if (isSame && isDeepStrictEqual(this.builtFrom?.stages, from.stages)) return;

    this.builtFrom = undefined;
    const { root } = this.services;
    this.services = classify ? root.classifying(classify) : root;
    const links = this.arrange([
      ...stages.flatMap((stage) => this.link(stage, stages, builder) ?? []),
      ...(policies ?? []).map((policy) => ({
        policy,
        kind: 'custom',
        name: policy.constructor.name,
        settings: {},
      })),
    ]);
    const priority = this.request.own.priority ?? this.request.inherited?.priority;
    const prioritise: Policy | undefined = priority && {
      cooperative: true,
      intercept: (call, next) => next(call.with(PRIORITY, priority)),
    };
    const all = [measure, outermost, prioritise, ...links.map(({ policy }) => policy)];
    this.run = chain(all.filter((policy) => policy !== undefined));
    this.description = links.map(({ kind, name, settings }) => ({ kind, name, settings }));
    this.needsContext =
      !!policies || stages.some(({ definition }) => definition.needsContext !== false);
    this.builtFrom = from;
  }

  private link(
    stage: ResolvedStage,
    all: ResolvedStage[],
    builder: Builder,
  ): BuiltLink | undefined {
    const { definition, name, where, options, settings } = stage;
    const { moduleOptions } = builder;
    const kind = kindOf(definition);
    const alike = all.filter((it) => it.definition === definition);
    const link = definition.create(settings, {
      label: this.label,
      name,
      where,
      method: this.request.method,
      services: this.services,
      options,
      moduleOptions,
      states: builder.states.for(stage, moduleOptions) as never,
      isStacked: stage !== alike.at(-1),
      keep: memo(this.kept, `${kind} ${alike.indexOf(stage)}`),
      share: memo(builder.shared, kind),
    });
    return link && { kind, name, settings, ...link };
  }
}
