import type { CircuitState } from '../circuit-breaker/breaker.js';
import { named } from '../core/partitions.js';
import type { CallOutcome } from '../core/stats.js';
import { isPlainObject } from '../core/types.js';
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

export interface CircuitBreakerSnapshot {
  readonly policy: string;
  readonly partition?: string;
  readonly state: CircuitState;
  readonly critical: boolean;
}

export interface BulkheadSnapshot {
  readonly policy: string;
  readonly partition?: string;
  readonly active: number;
  readonly queued: number;
  readonly limit: number;
  /** Whether a further call would be turned away. */
  readonly saturated: boolean;
}

/** Plain data. A partitioned policy has one entry for each partition that it holds. */
export interface ResilienceSnapshot {
  readonly methods: readonly MethodSnapshot[];
  readonly circuitBreakers: readonly CircuitBreakerSnapshot[];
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

export function circuitBreakerSnapshots({ states }: Runtime): CircuitBreakerSnapshot[] {
  return states
    .of('circuitBreaker')
    .flatMap((partitions) => partitions.all())
    .map(({ identity, state, settings }) => ({
      ...named(identity),
      state,
      critical: settings.critical,
    }));
}

export function bulkheadSnapshots({ states }: Runtime): BulkheadSnapshot[] {
  return states
    .of('bulkhead')
    .flatMap((partitions) => partitions.all())
    .map(({ identity, active, queued, limit, saturated }) => ({
      ...named(identity),
      active,
      queued,
      limit,
      saturated,
    }));
}

export function snapshotOf(runtime: Runtime): ResilienceSnapshot {
  return {
    methods: runtime.pipelines.map(methodSnapshot),
    circuitBreakers: circuitBreakerSnapshots(runtime),
    bulkheads: bulkheadSnapshots(runtime),
  };
}
