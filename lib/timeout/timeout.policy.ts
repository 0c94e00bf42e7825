import * as v from 'valibot';
import type { Call } from '../core/call.js';
import { LearntDuration } from '../core/learnt-duration.js';
import { type Duration, name, options, parse } from '../core/options.js';
import type { Passage } from '../core/passage.js';
import { SteppingPolicy } from '../core/policy.js';
import { wasStalled, watchForStalls } from '../core/stalls.js';
import { TimerList } from '../core/timer-list.js';
import { Countdown } from './countdown.js';
import {
  DEFAULT_LEARNT_MIN_MS,
  type LearntTimeout,
  limitSchema,
  timeoutProblem,
} from './timeout.options.js';

const labelSchema = options({ name: v.optional(name, 'TimeoutPolicy') });

/** After this many timeouts in a row, what was learnt no longer describes the dependency. */
const TIMEOUTS_TO_RELEARN = 3;

/** Cancels everything inside it once its time is up. */
export class TimeoutPolicy extends SteppingPolicy {
  /** @internal */
  kind: 'attempt' | 'total' = 'attempt';
  /** @internal */
  readonly name: string;
  private timers = new TimerList(0);
  private learnt: LearntDuration | undefined;
  private timeoutsInARow = 0;

  constructor(limit: Duration | LearntTimeout, label: { name?: string } = {}) {
    super();
    this.name = parse(labelSchema, label, 'TimeoutPolicy').name;
    this.configure(limit);
  }

  /** @internal */
  get limitMs(): number {
    return this.timers.durationMs;
  }

  /** @internal */
  configure(limit: unknown): void {
    const parsed = parse(limitSchema, limit, 'TimeoutPolicy', (attempt) =>
      timeoutProblem({ attempt }),
    );
    if (typeof parsed === 'number') {
      this.learnt = undefined;
      this.setLimit(parsed);
      return;
    }
    const settings = { ...parsed, min: parsed.min ?? DEFAULT_LEARNT_MIN_MS };
    this.learnt ??= new LearntDuration(settings);
    this.learnt.configure(settings);
    this.setLimit(this.learnt.ms);
  }

  /** @internal */
  step(call: Call): Passage {
    return new Countdown(call, this.timers, this);
  }

  /** @internal Other failures teach nothing: a refused connection is quick, and is no answer. */
  learn(startedAt: number, time: number, timedOut: boolean): void {
    const { learnt } = this;
    if (!learnt) return;
    watchForStalls(time);
    if (wasStalled(startedAt, time)) return;
    this.timeoutsInARow = timedOut ? this.timeoutsInARow + 1 : 0;
    // Waiting for the percentile to move would take for ever behind an open breaker.
    if (this.timeoutsInARow >= TIMEOUTS_TO_RELEARN) learnt.forget();
    else learnt.record(time - startedAt, time);
    this.setLimit(learnt.ms);
  }

  private setLimit(ms: number | undefined): void {
    if (ms !== undefined && ms !== this.limitMs) this.timers = new TimerList(ms);
  }
}
