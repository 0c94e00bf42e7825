import type { PolicyEvent } from '../core/contract.js';
import type { CircuitState } from '../policies/circuit-breaker/breaker.js';
import { named } from '../support/partitions.js';
import type { CallOutcome } from '../support/stats/method-stats.js';
import { isPlainObject } from '../util/objects.js';
import type { LinkDescription, Pipeline } from './pipeline.js';
import type { Runtime } from './runtime.js';

export interface MethodSnapshot {
  /** `Class.method`, or the name of a preset for the calls made through `preset(name)`. */
  readonly method: string;
  /** Outermost first, with every default filled in. */
  readonly pipeline: readonly LinkDescription[];
  /** Finished calls since the application started. */
  readonly calls: Readonly<Record<CallOutcome, number>>;
  /** How often the method itself ran. */
  readonly attempts: number;
  /** Of the attempts of the last minute or two, and at least the last 100. Absent before any. */
  readonly latencyMs?: { readonly p50: number; readonly p90: number; readonly p99: number };
}

type Named = Omit<PolicyEvent, 'type'>;

export interface CircuitBreakerSnapshot extends Named {
  readonly state: CircuitState;
  readonly critical: boolean;
}

export interface BulkheadSnapshot extends Named {
  readonly active: number;
  readonly queued: number;
  readonly limit: number;
  /** Whether a further call would be turned away. */
  readonly saturated: boolean;
  /** What an adaptive limit has learnt: the median latency when nothing queues at the dependency. */
  readonly baselineMs?: number;
}

export interface RateLimitSnapshot extends Named {
  /** The attempts that this instance started in the last `interval`. */
  readonly used: number;
  readonly queued: number;
  readonly limit: number;
}

export interface CoalescerSnapshot extends Named {
  /** The shared runs that are under way, and the calls that wait for them. */
  readonly running: number;
  readonly waiting: number;
}

export interface IdempotencySnapshot extends Named {
  /** The keys that this instance has left or found with an unknown outcome, up to 1,000. */
  readonly unknown: number;
}

/** Plain data. A partitioned policy has one entry for each partition that it holds. */
export interface ResilienceSnapshot {
  readonly methods: readonly MethodSnapshot[];
  readonly coalescers: readonly CoalescerSnapshot[];
  readonly idempotency: readonly IdempotencySnapshot[];
  readonly circuitBreakers: readonly CircuitBreakerSnapshot[];
  readonly rateLimits: readonly RateLimitSnapshot[];
  readonly bulkheads: readonly BulkheadSnapshot[];
}

function asData(value: unknown): unknown {
  if (typeof value === 'function') return 'function';
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, asData(field)]));
}

export function methodSnapshot({ label, description, stats }: Pipeline): MethodSnapshot {
  const at = (percent: number): number => stats.latency.percentile(percent) ?? 0;
  return {
    method: label,
    pipeline: description.map((link) => asData(link) as LinkDescription),
    calls: { ...stats.calls },
    attempts: stats.attempts,
    ...(stats.latency.count > 0 && { latencyMs: { p50: at(50), p90: at(90), p99: at(99) } }),
  };
}

export function snapshotOf(runtime: Runtime): ResilienceSnapshot {
  const sections = runtime
    .inspect()
    .map(({ inspection, all }): [string, unknown] => [
      inspection.section,
      all
        .flatMap((states) => states.all())
        .map((state) => ({ ...named(state.identity), ...inspection.read(state) })),
    ]);
  const methods = runtime.pipelines.map(methodSnapshot);
  return { methods, ...Object.fromEntries(sections) } as unknown as ResilienceSnapshot;
}
