import type { PriorityLevel, Site } from '../core/call.js';
import type { CancelOnOptions } from '../core/client.js';
import type { Host } from '../core/host.js';
import { chain, type Next, type Policy } from '../core/policy.js';
import { runWork } from '../core/run-work.js';
import { MethodStats } from '../core/stats.js';
import { TimeoutPolicy } from '../timeout/timeout.policy.js';
import { Measure } from './measure.js';
import type { ResolvedStages, StageRequest } from './resolve-stages.js';
import type { SharedStates } from './shared-states.js';

/** One link of a pipeline, for people to read. Durations are in milliseconds. */
export interface LinkDescription {
  readonly kind: string;
  readonly name: string;
  readonly settings: Readonly<Record<string, unknown>>;
}

export interface Link {
  readonly policy: Policy;
  readonly describes: readonly LinkDescription[];
}

/** The links that come from decorators alone. They hold state, and no update changes them. */
export interface FixedLinks {
  readonly fallback?: Link;
  readonly response?: Link;
  readonly idempotent?: Link;
  /** Reorders or wraps the links, where the usual chain does not fit. */
  readonly arrange?: (links: Link[]) => Link[];
}

/** The chain of one method or preset. */
export class Pipeline implements Site {
  readonly label: string;
  stats = new MethodStats();
  readonly priority: PriorityLevel | undefined;
  readonly isDetached: boolean | undefined;
  needsContext = true;
  run: Next = runWork;
  description: LinkDescription[] = [];
  private timeouts: Partial<Record<'attempt' | 'total', TimeoutPolicy>> = {};

  constructor(
    readonly host: Host,
    readonly request: StageRequest,
    readonly isHandler = false,
    private fixed: FixedLinks = {},
    private readonly freshLinks = (): FixedLinks => fixed,
  ) {
    this.label = request.label;
    this.priority = request.own.priority ?? request.inherited?.priority;
    this.isDetached = request.own.detached ?? request.inherited?.detached;
  }

  get isIdempotent(): boolean {
    return this.fixed.idempotent !== undefined;
  }

  get cancelOn(): CancelOnOptions | undefined {
    const { own, inherited } = this.request;
    const given = own.cancelOn ?? inherited?.cancelOn;
    return given && { ...this.host.cancelOn, ...given };
  }

  /** Forgets all that it has counted, cached and learnt. It must be assembled again. */
  reset(): void {
    this.stats = new MethodStats();
    this.timeouts = {};
    this.fixed = this.freshLinks();
  }

  /** This is the pipeline's order. Calls in flight finish on the chain they began on. */
  assemble({ stages, policies }: ResolvedStages, states: SharedStates): void {
    const timeouts = stages.find(({ key }) => key === 'timeout')?.settings ?? {};
    const stateful = stages.map((stage) => {
      const policy = states.policyFor(stage);
      const { key: kind, name, settings } = stage;
      return policy && { policy, describes: [{ kind, name, settings }] };
    });
    const usual = [
      this.fixed.fallback,
      this.fixed.response,
      this.timeoutLink('total', timeouts.total),
      this.fixed.idempotent,
      ...stateful,
      this.timeoutLink('attempt', timeouts.attempt),
      ...policies.map((policy) => ({
        policy,
        describes: [{ kind: 'custom', name: policy.constructor.name, settings: {} }],
      })),
    ].filter((link) => link !== undefined);
    const links = this.fixed.arrange?.(usual) ?? usual;

    this.description = links.flatMap(({ describes }) => describes);
    this.needsContext =
      this.priority !== undefined || this.description.some(({ kind }) => kind !== 'circuitBreaker');
    this.run = chain([new Measure(this.stats), ...links.map(({ policy }) => policy)]);
  }

  private timeoutLink(kind: 'attempt' | 'total', limit: unknown): Link | undefined {
    if (limit === undefined) return undefined;
    const name = this.label;
    const policy = (this.timeouts[kind] ??= new TimeoutPolicy(limit as number, { name }));
    policy.kind = kind;
    policy.configure(limit);
    const settings = {
      limit,
      get currentMs(): number {
        return policy.limitMs;
      },
    };
    return { policy, describes: [{ kind: `${kind}Timeout`, name, settings }] };
  }
}
