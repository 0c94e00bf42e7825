import { isTimeout } from '../../classify/classify.js';
import { type Call, createHooks, type Policy, type Step } from '../../contract/index.js';
import { LearntDuration } from '../../support/stats/learnt-duration.js';
import { wasStalled, watchForStalls } from '../../support/time/stalls.js';
import { TimerList } from '../../support/time/timer-list.js';
import { startCountdown, type TimeoutEvent, timeoutHooks } from './countdown.js';
import { HangWatch } from './hang-watch.js';
import { DEFAULT_LEARNT_MIN_MS, type Limit } from './timeout.options.js';

/** After this many timeouts in a row, what was learnt no longer describes the dependency. */
const TIMEOUTS_TO_RELEARN = 3;

const watchHooks = createHooks<(isAnswered: boolean) => void>({
  onSuccess(_call, end) {
    end(true);
  },
  onFailure(_call, end) {
    end(false);
  },
});

/** Cancels everything inside it once its time is up. */
export class TimeLimit implements Policy {
  readonly cooperative = true;
  observes = false;
  private timers = new TimerList(0);
  private learnt: LearntDuration | undefined;
  private hangs: HangWatch | undefined;
  private timeoutsInARow = 0;

  constructor(
    readonly name: string,
    readonly kind: 'attempt' | 'total',
  ) {}

  get limitMs(): number {
    return this.timers.durationMs;
  }

  get hangMs(): number | undefined {
    return this.hangs?.timers.durationMs;
  }

  intercept(call: Call): Step {
    if (this.observes) return this.watch(call);
    const countdown = startCountdown(call, this.timers, this);
    // A subscription may rightly be quiet for long.
    if (this.hangs !== undefined && !call.isStream) this.hangs.watch(countdown);
    return countdown.fork.admit(timeoutHooks, countdown);
  }

  configure(limit: Limit): this {
    const hangAfter = typeof limit === 'number' ? undefined : limit.hangAfter;
    if (hangAfter !== this.hangs?.minMs)
      this.hangs = hangAfter ? new HangWatch(hangAfter) : undefined;
    if (typeof limit === 'number') {
      this.learnt = undefined;
    } else {
      const settings = { ...limit, min: limit.min ?? DEFAULT_LEARNT_MIN_MS };
      (this.learnt ??= new LearntDuration(settings)).configure(settings);
    }
    this.setLimit(typeof limit === 'number' ? limit : this.learnt?.ms);
    return this;
  }

  /** An error that the dependency sent shows that it has not hung. */
  noteFailure(call: Call, startedAt: number, error: unknown): void {
    const { hangs } = this;
    if (!hangs || call.cancellation || isTimeout(error)) return;
    hangs.noteAnswer(startedAt, call.now, call.services.recognise(error) === 'permanent');
  }

  /** Other failures teach nothing: a refused connection is quick, and is no answer. */
  learn(startedAt: number, time: number, timedOut: boolean): void {
    const { learnt } = this;
    if (learnt === undefined) return;
    watchForStalls(time);
    if (!timedOut) this.hangs?.noteAnswer(startedAt, time, true);
    if (wasStalled(startedAt, time)) return;
    this.timeoutsInARow = timedOut ? this.timeoutsInARow + 1 : 0;
    // Waiting for the percentile to move would take for ever behind an open breaker.
    if (this.timeoutsInARow >= TIMEOUTS_TO_RELEARN) learnt.forget();
    else learnt.record(time - startedAt, time);
    this.setLimit(learnt.ms);
  }

  private watch(call: Call): Step {
    const { timers, name: policy, kind } = this;
    const { now: startedAt } = call;
    const timer = timers.start(startedAt, () => {
      call.emit<TimeoutEvent>({
        type: 'timeout',
        policy,
        kind,
        timeoutMs: timers.durationMs,
        observed: true,
      });
    });
    return call.admit(watchHooks, (isAnswered) => {
      timers.stop(timer);
      if (isAnswered) this.learn(startedAt, call.now, false);
    });
  }

  private setLimit(ms: number | undefined): void {
    if (ms !== undefined && ms !== this.limitMs) this.timers = new TimerList(ms);
  }
}
