import type { Slots } from '../bulkhead/slots.js';
import type { Breaker } from '../circuit-breaker/breaker.js';
import type { Host } from '../core/host.js';
import type { Partitions, SharingSettings, State } from '../core/partitions.js';
import type { Policy } from '../core/policy.js';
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

  constructor(private readonly host: Host) {}

  /** The policy for a stage, on the state of its name. That state lives on through updates. */
  policyFor(stage: ResolvedStage): Policy | undefined {
    const policy = STAGES[stage.key].state?.createPolicy(stage.options);
    if (!policy) return undefined;
    const own = policy.states as AnyStates;
    const { settings } = own;
    let partitions = this.states.get(stateId(stage))?.partitions;
    if (partitions && !partitions.settings.partitionBy === !settings.partitionBy) {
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
  }

  of<Key extends keyof StatesByStage>(key: Key): StatesByStage[Key][] {
    const found = [...this.states.values()].filter((entry) => entry.key === key);
    return found.map(({ partitions }) => partitions as unknown as StatesByStage[Key]);
  }

  dispose(): void {
    for (const { partitions } of this.states.values()) partitions.dispose();
  }
}
