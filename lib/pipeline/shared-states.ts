import type { Slots } from '../bulkhead/slots.js';
import type { Breaker } from '../circuit-breaker/breaker.js';
import type { Host } from '../core/host.js';
import type { Partitions, SharingSettings, State } from '../core/partitions.js';
import type { Policy } from '../core/policy.js';
import type { StatefulPolicy } from '../core/stateful.policy.js';
import type { UserValue } from '../core/types.js';
import type { DistributedState } from '../distributed/distributed-state.js';
import { Fleet } from '../distributed/fleet.js';
import { type ResolvedStage, stateId } from './resolve-stages.js';
import { type StageKey, STAGES } from './stages.js';

type AnyStates = Partitions<SharingSettings, State<SharingSettings>>;

interface StatesByStage {
  circuitBreaker: Partitions<Breaker['settings'], Breaker>;
  bulkhead: Partitions<Slots['settings'], Slots>;
}

/** The breakers, bulkheads, limits and budgets of one application, by name. */
export class SharedStates {
  private readonly states = new Map<string, { key: StageKey; partitions: AnyStates }>();
  private readonly fleet: Fleet | undefined;

  constructor(
    private readonly host: Host,
    distributedState?: DistributedState,
  ) {
    this.fleet = distributedState && new Fleet(distributedState, host);
  }

  /** The policy for a stage, on the state of its name. That state lives on through updates. */
  policyFor(stage: ResolvedStage): Policy | undefined {
    const policy = this.createPolicy(stage);
    if (!policy) return undefined;
    const own = policy.states as AnyStates;
    const { settings } = own;
    let partitions = this.states.get(stateId(stage))?.partitions;
    if (partitions && isSameKind(partitions, own)) {
      partitions.configure(settings);
    } else {
      partitions?.dispose();
      partitions = own.renamed({ host: this.host, policy: stage.name });
      this.states.set(stateId(stage), { key: stage.key, partitions });
    }
    policy.states = partitions;
    return policy;
  }

  /** Forgets the states that none of these stages uses. */
  keepOnly(stages: readonly ResolvedStage[]): void {
    const used = new Set(stages.map(stateId));
    for (const [id, { partitions }] of this.states) {
      if (used.has(id)) continue;
      partitions.dispose();
      this.states.delete(id);
    }
    this.fleet?.follow(this.of('circuitBreaker'));
  }

  of<Key extends keyof StatesByStage>(key: Key): StatesByStage[Key][] {
    const found = [...this.states.values()].filter((entry) => entry.key === key);
    return found.map(({ partitions }) => partitions as unknown as StatesByStage[Key]);
  }

  dispose(): void {
    this.fleet?.close();
    for (const { partitions } of this.states.values()) partitions.dispose();
  }

  private createPolicy(stage: ResolvedStage): StatefulPolicy<UserValue, UserValue> | undefined {
    const { key, options, settings } = stage;
    const { state } = STAGES[key];
    if (!settings.distributed) return state?.createPolicy(options);
    // A policy refuses the flag, as it cannot honour it by itself.
    const rest = { ...options, distributed: false };
    return this.fleet ? this.fleet.createPolicy(key, rest) : state?.createPolicy(rest);
  }
}

function isSameKind(a: AnyStates, b: AnyStates): boolean {
  return a.constructor === b.constructor && !a.settings.partitionBy === !b.settings.partitionBy;
}
