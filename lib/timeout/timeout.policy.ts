import * as v from 'valibot';
import type { Call } from '../core/call.js';
import { ResilienceTimeoutError, withoutStack } from '../core/errors.js';
import { LearntDuration } from '../core/learnt-duration.js';
import { type Duration, name, options, parse } from '../core/options.js';
import { CANCELLABLE, type Next, type Policy } from '../core/policy.js';
import { Scope } from '../core/scope.js';
import { TimerList } from '../core/timer-list.js';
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
export class TimeoutPolicy implements Policy {
  /** @internal */
  readonly [CANCELLABLE] = true;
  /** @internal */
  kind: 'attempt' | 'total' = 'attempt';
  private readonly name: string;
  private timers = new TimerList(0);
  private learnt: LearntDuration | undefined;
  private timeoutsInARow = 0;

  constructor(limit: Duration | LearntTimeout, label: { name?: string } = {}) {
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

  intercept(call: Call, next: Next): Promise<unknown> {
    const { invocation } = call;
    const { timers } = this;
    const timeoutMs = timers.durationMs;
    const startedAt = invocation.now;
    const scope = new Scope(call.scope, startedAt + timeoutMs);
    let expired = false;
    const timer = timers.start(startedAt, () => {
      if (scope.cancellation || invocation.stream?.flowing) return;
      expired = true;
      scope.cancel({
        reason: withoutStack(
          () => new ResilienceTimeoutError(this.name, timeoutMs, invocation.started),
        ),
        timeout: { ms: timeoutMs, of: invocation },
      });
    });

    return next(call.derive(scope)).then(
      (value) => {
        timers.stop(timer);
        scope.end();
        if (this.learnt) this.learn(this.learnt, startedAt, invocation.now, false);
        return value;
      },
      (error: unknown) => {
        timers.stop(timer);
        scope.end();
        if (expired) {
          if (this.learnt) this.learn(this.learnt, startedAt, invocation.now, true);
          // Emitted here rather than from the timer, so that listeners run in the caller's context.
          invocation.emit({ type: 'timeout', policy: this.name, kind: this.kind, timeoutMs });
        }
        throw error;
      },
    );
  }

  /** Other failures teach nothing: a refused connection is quick, and says nothing of answers. */
  private learn(learnt: LearntDuration, startedAt: number, time: number, timedOut: boolean): void {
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
