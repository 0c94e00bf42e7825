import { BUILT_IN, kindOf } from '../pipeline/definitions.js';
import { type BackoffSettings, grown } from '../support/time/backoff.js';
import { isObject } from '../util/objects.js';
import type { LatencyView, LinkView, Misfit } from './view.js';

/** With fewer attempts than this, p99 is merely the slowest of them. */
const MIN_ATTEMPTS = 100;
const HEADROOM = 2;
/** Below this, a garbage collection or one lost packet is enough to time a call out. */
const MIN_SUGGESTION_MS = 100;
const ROUND_NUMBERS = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10];
/** Waits are added up for this many retries; leaving the rest out can only miss a flag. */
const MAX_WAITS_SUMMED = 1000;

type Links = readonly LinkView[];

function setting(links: Links, kind: string, name: string): unknown {
  return links.find((link) => link.kind === kind)?.settings[name];
}

/** A fixed number, or that end of a learnt range. */
function bound(value: unknown, end: 'min' | 'max'): number | undefined {
  const found = isObject(value) ? value[end] : value;
  return typeof found === 'number' ? found : undefined;
}

function totalOf(links: Links): number {
  return bound(setting(links, 'totalTimeout', 'limit'), 'max') ?? Infinity;
}

/** What the waits between attempts come to when jitter is at its kindest. */
function shortestWaits(backoff: unknown, retries: number): number {
  if (!isObject(backoff)) return 0;
  const { delay, factor, maxDelay, jitter } = backoff as unknown as BackoffSettings;
  if (jitter === 'decorrelated') return retries * Math.min(delay, maxDelay);
  let sum = 0;
  for (let retry = 0; retry < Math.min(retries, MAX_WAITS_SUMMED); retry++) {
    sum += grown(delay, factor, retry, maxDelay);
  }
  return sum * { none: 1, equal: 0.5, full: 0 }[jitter];
}

/** The limits in a pipeline that its total timeout never leaves room for. */
export function misfits(pipeline: Links, definitions = BUILT_IN): Misfit[] {
  // An HTTP client waits for its rate limit before its total starts.
  const links = pipeline.slice(pipeline.findIndex(({ kind }) => kind === 'totalTimeout'));
  const totalMs = totalOf(links);
  const attempt = setting(links, 'attemptTimeout', 'limit');
  const attempts = bound(setting(links, 'retry', 'attempts'), 'max') ?? 1;
  const longestAttempt = bound(attempt, 'max') ?? 0;
  const allAttempts =
    attempts * (bound(attempt, 'min') ?? 0) +
    shortestWaits(setting(links, 'retry', 'backoff'), attempts - 1);

  const waits = links.toReversed().flatMap(({ kind, settings }): [string, number | undefined][] => {
    const wait = definitions.find((it) => kindOf(it) === kind)?.caption?.wait;
    return wait ? [[wait.what, bound(settings[wait.option], 'min')]] : [];
  });
  const needs: [string, number | undefined][] = [
    longestAttempt > totalMs ? ['attempt', longestAttempt] : ['retries', allAttempts],
    ...waits,
  ];
  return needs.flatMap(([what, needsMs = 0]) =>
    needsMs > totalMs ? [{ what, needsMs, totalMs }] : [],
  );
}

/** The limit that one attempt meets first. */
function timeoutOf(links: Links): LatencyView['timeout'] {
  const limit = setting(links, 'attemptTimeout', 'limit');
  const attempt = bound(setting(links, 'attemptTimeout', 'currentMs') ?? limit, 'max') ?? Infinity;
  const total = totalOf(links);
  if (total < attempt) return { ms: total, kind: 'total' };
  if (attempt === Infinity) return undefined;
  return { ms: attempt, kind: isObject(limit) ? 'learnt' : 'attempt' };
}

function roundUp(ms: number): number {
  const magnitude = 10 ** Math.floor(Math.log10(ms));
  return magnitude * (ROUND_NUMBERS.find((round) => round * magnitude >= ms) ?? 10);
}

/** Recent figures, and those of a longer time that advice goes by. */
export interface Latencies {
  readonly p50: number;
  readonly p99: number;
  readonly usualP99: number;
  readonly samples: number;
  readonly hasTimeouts: boolean;
}

/** The total that leaves room for every attempt at this timeout, if the present one does not. */
function totalFor(links: Links, attemptMs: number): number | undefined {
  const changed = [
    ...links.filter(({ kind }) => kind !== 'attemptTimeout'),
    { kind: 'attemptTimeout', name: '', settings: { limit: attemptMs } },
  ];
  const needed = misfits(changed).find(({ what }) => what === 'retries');
  return needed && roundUp(needed.needsMs);
}

export function latencyView(pipeline: Links, latencies: Latencies, healthy: boolean): LatencyView {
  const { p50, p99, usualP99, samples, hasTimeouts } = latencies;
  const timeout = timeoutOf(pipeline);
  const suggest = (): LatencyView['suggestion'] => {
    if (timeout?.kind === 'learnt') return 'learnt';
    // Attempts that were cut hide how long they would have taken.
    if (timeout && hasTimeouts && p99 >= timeout.ms) return 'cut-off';
    if (!healthy) return 'unhealthy';
    if (samples < MIN_ATTEMPTS) return 'few-calls';
    return Math.min(
      totalOf(pipeline),
      roundUp(Math.max(MIN_SUGGESTION_MS, Math.max(p99, usualP99) * HEADROOM)),
    );
  };
  const suggestion = suggest();
  const suggestedTotal =
    typeof suggestion === 'number' ? totalFor(pipeline, suggestion) : undefined;
  const hangMs = bound(setting(pipeline, 'attemptTimeout', 'hangMs'), 'max');
  // A percentile reads a little high, which must not put an answer past its timeout.
  const most =
    hasTimeouts || setting(pipeline, 'attemptTimeout', 'observe')
      ? Infinity
      : (timeout?.ms ?? Infinity);
  return {
    p50: Math.min(p50, most),
    p99: Math.min(p99, most),
    timeout,
    suggestion,
    suggestedTotal,
    hangMs,
  };
}
