import { now } from './clock.js';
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

interface Report {
  readonly outcome: Outcome<unknown>;
  value: unknown;
  readonly next: Report | undefined;
}

/**
 * One entry into a method: what all of its attempts share. A subclass ties it to its caller, of
 * which the core knows nothing.
 */
export abstract class Invocation {
  now = now();
  started = false;
  /** The detached work that it waits on. */
  joined: Invocation | undefined;
  /** Set by a shallow cancellation. */
  interruption: Cancellation | undefined;
  stream: Stream | undefined;
  /** Set if its caller iterates it. */
  declare reader: Reader | undefined;
  /** When a stream that is being gathered, and not passed on, last gave an item. */
  declare gatheredAt: number | undefined;
  reports: Report | undefined;

  constructor(
    readonly site: Site,
    readonly target: unknown,
    readonly args: readonly unknown[],
  ) {}

  /** A deadline of this call alone, which the calls that it makes do not inherit. */
  abstract get deadline(): number;
  /** Runs the call's work, and unwinds from `inner`. With `onAnswer`, the work stands in for the method. */
  abstract run(call: Call, inner: Admission | undefined, onAnswer?: () => void): Promise<unknown>;
  abstract willRepeat(): void;
  abstract onReject(error: Error): void;
  /** How it ends when its subscriber leaves before the first value. */
  abstract unsubscription(): Cancellation;
  /** A copy for work that goes on without this caller. */
  abstract detach(): Invocation;
  /** This caller has stopped waiting on detached work. */
  abstract onLeave(call: Call, shared: Invocation): void;
  /** Called on a detached copy when its work is over. */
  abstract end(): void;

  reportOf(outcome: Outcome<unknown>): Report | undefined {
    let report = this.reports;
    while (report && report.outcome !== outcome) report = report.next;
    return report;
  }

  record<T>(outcome: Outcome<T>, value: T): void {
    const report = this.reportOf(outcome);
    if (report) report.value = outcome.merge ? outcome.merge(report.value as T, value) : value;
    else this.reports = { outcome, value, next: this.reports };
  }
}
