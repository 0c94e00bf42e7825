import type { Call, Cancellation, Outcome } from '../core/contract.js';
import type { Key } from '../core/key.js';
import { processWide } from '../util/process-wide.js';
import { invocationOf } from './context-scope.js';
import { MAX_LABELS, tellRequest } from './degradations.js';

// What the built-in policies tell each other. Both copies of the package use the same objects.

export type PriorityLevel = 'low' | 'normal' | 'critical';

/** A circuit breaker, as the policies beside it see it. */
export interface Circuit {
  readonly state: string;
  /** The state when last looked at, which costs no reading of the clock. */
  readonly phase: string;
  onOpen(listener: () => void): () => void;
  reject(call: Call): Promise<never>;
}

export interface StepRunner {
  /** `call` is the attempt, of that call or of one below it, that takes the step. */
  run(name: string, fn: (key: string) => unknown, call: Call): Promise<unknown>;
}

export interface Estimate {
  /** That of its rate limit. */
  readonly name: string;
  /** Those of its call, by which that is told from the calls around it. */
  readonly args: readonly unknown[];
  correct(cost: number): void;
}

type Predicate = (error: unknown) => boolean;

/** A long call may see many inner retries give up; only the latest can still be on their way out. */
const MAX_EXHAUSTED = 100;

function key<T>(name: string, inherited = false): Key<T> {
  return processWide(`key ${name}`, () => ({ inherited }));
}

function outcome<T>(name: string, rules: Outcome<T> = {}): Outcome<T> {
  return processWide(`outcome ${name}`, () => rules);
}

/** Which calls are shed first. Absent means `normal`. */
export const PRIORITY = key<PriorityLevel>('priority', true);
/** Records the steps of the nearest `@Idempotent` call. */
export const STEPS = key<StepRunner>('steps', true);
/** The quotas that the nearest call with a `cost` has drawn on. */
export const COSTS = key<readonly Estimate[]>('costs', true);
/** Has the calls that the method makes report `MAY_HAVE_ACTED`. */
export const REPORTS_EFFECTS = key<true>('reports-effects', true);
/** Is told that a call waits for something which other calls hold under this key, such as a slot. */
export const ON_BLOCKED = key<(held: Key<unknown>) => void>('on-blocked', true);
/** Vetoes another attempt after an error. */
export const RETRY_VETO = key<Predicate>('retry-veto');
/** Gives the time to wait, in place of a backoff. */
export const BACKOFF = key<(ms: number) => number>('backoff');
/** The call has no effect, whatever becomes of it. */
export const READS_ONLY = key<boolean>('reads-only');
/** Each attempt gets its own copy of the streams among the arguments. */
export const COPIES_INPUT = key<true>('copies-input');

/** The breaker that the call's latest attempt met. */
export const CIRCUIT = outcome<Circuit>('circuit');
/** The cancellation by which a timeout of this very call ended it. */
export const TIMED_OUT = outcome<Cancellation>('timed-out');
/** How the call ended, if not with the method's own result. */
export const ANSWERED_BY = outcome<'fallback' | 'replay'>('answered-by');
/** Its attempts never overlap, and one that was cut may still give the answer. */
export const EXCLUSIVE = outcome<true>('exclusive');
/** How many writes without a key, which may have taken effect, were sent for this call. */
export const UNSAFE_WRITES = outcome<number>('unsafe-writes', { merge: (a, b) => a + b });
/** How many attempts of the calls below this one have had an effect, may have, or still may. */
export const MAY_HAVE_ACTED = outcome<number>('may-have-acted', { merge: (a, b) => a + b });
/** The labels of the fallbacks that answered for this call, or for one below it. */
export const DEGRADED = outcome<readonly string[]>('degraded', {
  merge: (a, b) => [...new Set([...a, ...b])].slice(0, MAX_LABELS),
  onReport: (call, labels) => {
    tellRequest(call, DEGRADED, labels);
  },
});
/** Recognises the failures that a retry gave up on, in this call or in one below it. */
export const EXHAUSTED = outcome<readonly Predicate[]>('exhausted', {
  merge: (a, b) => [...a, ...b].slice(-MAX_EXHAUSTED),
  onReport: (call) => invocationOf(call).inbound?.noteRetriesExhausted?.(),
});
