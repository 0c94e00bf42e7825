// What the server sends and the page draws.

export type Health = 'failing' | 'degraded' | 'healthy' | 'idle';

export type Series = 'ok' | 'cancelled' | 'degraded' | 'rejected' | 'failed';
export type Counts = Record<Series, number>;

export interface LinkView {
  readonly kind: string;
  readonly name: string;
  readonly settings: Readonly<Record<string, unknown>>;
}

export interface Traffic {
  /** Calls in each interval, oldest first. The last is still filling. Empty series are left out. */
  readonly history: Partial<Record<Series, number[]>>;
  /** The calls of the last `recentMs`. */
  readonly recent: Counts;
  /** The retries of that time, which hide failures from the counts. */
  readonly recentRetries: number;
}

export interface Counted {
  readonly name: string;
  readonly count: number;
}

export interface Moment {
  readonly agoMs: number;
  readonly text: string;
}

/** Settings that go before those in the source. */
export interface OverrideView {
  readonly target: string;
  readonly stages: string;
  /** One from the module's options cannot be undone. */
  readonly isLive: boolean;
  readonly expiresInMs?: number;
}

/** Why a dependency is in trouble, over the last `windowMs`. */
export interface CauseView {
  readonly sinceMs?: number;
  readonly attempts: number;
  /** Of failed attempts, those that a retry has hidden included. */
  readonly errors: readonly Counted[];
  readonly routes: readonly Counted[];
  /** By the type of event: what policies with `observe` would have done. */
  readonly observed: readonly Counted[];
}

export interface LatencyView {
  readonly p50: number;
  readonly p99: number;
  readonly timeout?: { readonly ms: number; readonly kind: 'attempt' | 'total' | 'learnt' };
  /** Milliseconds, or why there is none. */
  readonly suggestion: number | 'few-calls' | 'cut-off' | 'unhealthy' | 'learnt';
  /** The total that the suggestion needs, if the present one is too short for it. */
  readonly suggestedTotal?: number;
  /** When a learnt timeout takes silence for a hang. */
  readonly hangMs?: number;
}

/** Something that takes `needsMs`, inside a total timeout that is too short for it. */
export interface Misfit {
  readonly what: string;
  readonly needsMs: number;
  readonly totalMs: number;
}

export interface MethodView {
  readonly name: string;
  readonly pipeline: readonly LinkView[];
  readonly traffic: Traffic;
  readonly latency?: LatencyView;
  /** The labels of the fallbacks that have answered lately, and whether they still do. */
  readonly fallbacks: readonly string[];
  readonly isDegraded: boolean;
  readonly overrides: readonly OverrideView[];
  readonly misfits: readonly Misfit[];
}

export interface CircuitView {
  readonly partition?: string;
  readonly state: 'closed' | 'open' | 'half-open';
  readonly reason?: string;
  readonly lastFailure?: string;
  readonly openForMs?: number;
  readonly probeInMs?: number;
}

export interface SlotsView {
  readonly partition?: string;
  readonly active: number;
  readonly queued: number;
  readonly limit: number;
  readonly saturated: boolean;
  readonly baselineMs?: number;
}

/** The state of any other policy, as its definition sums it up. */
export interface SummaryView {
  readonly partition?: string;
  readonly text: string;
  readonly load: number;
}

/** A policy's state: its one state, or the worst few of its partitions. */
export interface PolicyView<State> {
  readonly name: string;
  readonly partitioned: boolean;
  readonly observed?: boolean;
  readonly total: number;
  /** How many are not closed, or are full. */
  readonly troubled: number;
  readonly states: readonly State[];
}

export interface DependencyView {
  readonly name: string;
  readonly health: Health;
  readonly breaker?: PolicyView<CircuitView>;
  readonly bulkheads: readonly PolicyView<SlotsView>[];
  readonly others: readonly (PolicyView<SummaryView> & { readonly label: string })[];
  readonly methods: readonly MethodView[];
  readonly cause: CauseView;
  /** Newest first. */
  readonly timeline: readonly Moment[];
}

export interface Overview {
  readonly instance: string;
  readonly actions: boolean;
  readonly intervalMs: number;
  readonly intervals: number;
  readonly recentMs: number;
  /** What latencies and causes are taken over. */
  readonly windowMs: number;
  /** Whether a change reaches every instance. */
  readonly hasFleet: boolean;
  readonly isOverloaded: boolean;
  /** How each kind of link is worded. */
  readonly captions: Partial<Record<string, { readonly label: string; readonly value?: string }>>;
  /** Worst first. */
  readonly dependencies: readonly DependencyView[];
}
