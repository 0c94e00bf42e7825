import type { OnApplicationShutdown } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { backgroundTimer, now } from '../core/clock.js';
import type { ResilienceEvent } from '../pipeline/definitions.js';
import type { Pipeline } from '../pipeline/pipeline.js';
import type { Runtime } from '../pipeline/runtime.js';
import { MethodLog } from './method-log.js';
import { Timeline } from './timeline.js';
import type { Counts, Series, Traffic } from './view.js';

export const INTERVAL_MS = 5000;
const MAX_INTERVALS = 60;
/** "Now" is the interval that is filling and the two before it. */
const RECENT_INTERVALS = 3;
const MAX_OPENINGS = 10_000;

const NO_CALLS: Counts = { ok: 0, cancelled: 0, degraded: 0, rejected: 0, failed: 0 };
const SERIES = Object.keys(NO_CALLS) as Series[];

interface Sample {
  readonly at: number;
  /** Running totals. A pipeline that is missing did not exist yet. */
  readonly totals: ReadonlyMap<Pipeline, Counts>;
  readonly retries: ReadonlyMap<string, number>;
}

interface Opening {
  readonly reason: string;
  readonly lastFailure: string | undefined;
  readonly at: number;
}

interface Circuit {
  readonly policy: string;
  readonly partition?: string;
}

const keyOf = ({ policy, partition }: Circuit): string => JSON.stringify([policy, partition]);

function totalsOf({ stats: { calls } }: Pipeline): Counts {
  return {
    ok: calls.success + calls.replayed + calls.refused,
    cancelled: calls.cancelled,
    degraded: calls.degraded,
    rejected: calls.rejected,
    failed: calls.failure + calls.timeout,
  };
}

const REFUSALS = ['circuit-rejected', 'bulkhead-rejected', 'rate-limited'];

/** Remembers the last five minutes. */
export class Recorder implements OnApplicationShutdown {
  readonly timeline = new Timeline();
  private readonly logs = new Map<string, MethodLog>();
  private readonly samples: Sample[] = [];
  private readonly openings = new LRUCache<string, Opening>({ max: MAX_OPENINGS });
  /** When each fallback last answered, by method and label. Both are fixed by the code. */
  private readonly answers = new Map<string, Map<string, number>>();
  /** Running totals, by method. */
  private readonly retries = new Map<string, number>();
  private readonly stops: (() => void)[];
  private closedAt = -Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(readonly runtime: Runtime) {
    const { events, finishedAttempts } = runtime.services;
    this.stops = [
      events.add((event) => {
        this.note(event as ResilienceEvent);
      }),
      finishedAttempts.add((attempt) => {
        const kind = attempt.failure?.kind;
        if (kind !== 'cancelled')
          this.logOf(attempt.method).noteAttempt(
            attempt,
            (kind ?? 'permanent') === 'permanent',
            attempt.at,
          );
      }),
    ];
    this.sample();
  }

  get intervals(): number {
    return this.samples.length;
  }

  get recentMs(): number {
    return now() - this.recentSince;
  }

  private get recentStart(): Sample | undefined {
    return this.samples.at(-RECENT_INTERVALS) ?? this.samples[0];
  }

  private get recentSince(): number {
    return this.recentStart?.at ?? 0;
  }

  traffic(pipeline: Pipeline): Traffic {
    const totals = this.samples.map((sample) => sample.totals.get(pipeline) ?? NO_CALLS);
    const latest = totalsOf(pipeline);
    const { label } = pipeline;
    const recentRetries =
      (this.retries.get(label) ?? 0) - (this.recentStart?.retries.get(label) ?? 0);
    const traffic: Traffic = { history: {}, recent: { ...NO_CALLS }, recentRetries };
    for (const series of SERIES) {
      const calls = totals.map((start, at) => (totals[at + 1] ?? latest)[series] - start[series]);
      if (calls.some(Boolean)) traffic.history[series] = calls;
      traffic.recent[series] = calls.slice(-RECENT_INTERVALS).reduce((sum, count) => sum + count);
    }
    return traffic;
  }

  logOf(method: string): MethodLog {
    let log = this.logs.get(method);
    if (!log) this.logs.set(method, (log = new MethodLog()));
    return log;
  }

  /** Whether a fallback has answered a moment ago, and nothing says that the trouble is over. */
  isDegraded(method: string): boolean {
    const latest = Math.max(...(this.answers.get(method)?.values() ?? []));
    return (
      latest >= Math.max(now() - INTERVAL_MS, this.closedAt) &&
      latest >= this.logOf(method).answeredAt - 1000
    );
  }

  recentFallbacks(method: string): string[] {
    const answers = [...(this.answers.get(method) ?? [])];
    return answers.filter(([, at]) => at >= this.recentSince).map(([label]) => label);
  }

  /** Why a circuit last opened, and when it stopped being closed. */
  opening(circuit: Circuit): Opening | undefined {
    return this.openings.peek(keyOf(circuit));
  }

  onApplicationShutdown(): void {
    clearTimeout(this.timer);
    for (const stop of this.stops) stop();
  }

  private sample(): void {
    const totals = new Map(this.runtime.pipelines.map((it) => [it, totalsOf(it)]));
    this.samples.push({ at: now(), totals, retries: new Map(this.retries) });
    if (this.samples.length > MAX_INTERVALS) this.samples.shift();
    this.timer = backgroundTimer(INTERVAL_MS, () => {
      this.sample();
    });
  }

  private note(event: ResilienceEvent): void {
    this.timeline.note(event);
    if (REFUSALS.includes(event.type) && 'method' in event) {
      const log = this.logOf(event.method);
      if (event.observed) log.observed.add(event.type, now());
      else log.noteTrouble(now());
    } else if (event.type === 'timeout' && event.observed) {
      this.logOf(event.method).observed.add(event.type, now());
    } else if (event.type === 'fallback') {
      const labels = this.answers.get(event.method) ?? new Map<string, number>();
      this.answers.set(event.method, labels.set(event.label, now()));
    } else if (event.type === 'retry') {
      this.retries.set(event.method, (this.retries.get(event.method) ?? 0) + 1);
    } else if (event.type === 'circuit-open') {
      // A partition may have been dropped while open, so failures of a closed one begin a new outage.
      const earlier = ['probe-failed', 'manual'].includes(event.reason)
        ? this.opening(event)
        : undefined;
      this.openings.set(keyOf(event), {
        reason: event.reason,
        lastFailure: event.lastFailure ?? earlier?.lastFailure,
        at: earlier?.at ?? now(),
      });
    } else if (event.type === 'circuit-closed') {
      this.openings.delete(keyOf(event));
      this.closedAt = now();
    }
  }
}
