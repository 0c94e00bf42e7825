import type { Admission, Call, Cancellation, Outcome, Services } from './contract.js';
import type { Reader } from './reader.js';
import type { Stream } from './stream.js';

/** What all the calls of one method have in common. */
export interface Site {
  readonly label: string;
  readonly services: Services;
  /** Whether an Observable that its promise resolves with is a value like any other. */
  readonly keepsObservables?: boolean;
}

export interface Report {
  readonly outcome: Outcome<unknown>;
  value: unknown;
  readonly next: Report | undefined;
}

/** One entry into a method: what all of its attempts share, and its ties to a caller that the core does not know. */
export interface Invocation {
  readonly site: Site;
  readonly target: unknown;
  readonly args: readonly unknown[];
  now: number;
  started: boolean;
  /** The detached work that it waits on. */
  joined: Invocation | undefined;
  /** Set by a shallow cancellation. */
  interruption: Cancellation | undefined;
  stream: Stream | undefined;
  /** Set if its caller iterates it. */
  reader?: Reader;
  /** When a stream that is being gathered, and not passed on, last gave an item. */
  gatheredAt?: number;
  reports: Report | undefined;
  /** The admissions that want its Observable's values. */
  observers: Admission[] | undefined;
  /** A deadline of this call alone, which the calls that it makes do not inherit. */
  readonly deadline: number;

  /** Runs the call's work, and unwinds from `inner`. With `onAnswer`, the work stands in for the method. */
  run(call: Call, inner: Admission | undefined, onAnswer?: () => void): Promise<unknown>;
  willRepeat(): void;
  onReject(error: Error): void;
  /** How it ends when its subscriber leaves before the first value. */
  unsubscription(): Cancellation;
  /** A copy for work that goes on without this caller. */
  detach(): Invocation;
  /** This caller has stopped waiting on detached work. */
  onLeave(call: Call, shared: Invocation): void;
  /** Called on a detached copy when its work is over. */
  end(): void;
}

export function reportOf({ reports }: Invocation, outcome: Outcome<unknown>): Report | undefined {
  let report = reports;
  while (report !== undefined && report.outcome !== outcome) report = report.next;
  return report;
}

export function record<T>(invocation: Invocation, outcome: Outcome<T>, value: T): void {
  const report = reportOf(invocation, outcome);
  if (report !== undefined)
    report.value = outcome.merge !== undefined ? outcome.merge(report.value as T, value) : value;
  else invocation.reports = { outcome, value, next: invocation.reports };
}
