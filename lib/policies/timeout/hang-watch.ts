import { LearntDuration } from '../../support/stats/learnt-duration.js';
import { wasStalled } from '../../support/time/stalls.js';
import { TimerList } from '../../support/time/timer-list.js';
import { type Countdown, expire } from './countdown.js';

/** One call in ten is slower than the percentile, so five in a row are no chance. */
const SUSPECTS = 5;
const LEARNING = { percentile: 90, multiplier: 8 };
/** Before anything is known, a dependency may rightly take ten seconds. */
const UNLEARNT_MS = 15_000;
/** These are enough to open a breaker. Later attempts get their full time, in case it is only slow now. */
const MOST_CUTS = 20;

/** Cuts attempts early when none is answered at all. One that is slow among answers keeps its time. */
export class HangWatch {
  timers = new TimerList(UNLEARNT_MS, false);
  private readonly learnt: LearntDuration;
  private readonly overdue = new Set<Countdown>();
  private answeredAt = -Infinity;
  /** The attempts that began since the last answer, and became overdue. */
  private suspects = 0;
  private cuts = 0;

  constructor(readonly minMs: number) {
    this.learnt = new LearntDuration({ ...LEARNING, min: minMs });
    this.setLimit();
  }

  watch(countdown: Countdown): void {
    const { timers } = this;
    if (this.cuts >= MOST_CUTS) return;
    const timer = timers.start(countdown.startedAt, this.onOverdue, countdown);
    countdown.onEnd = () => {
      timers.stop(timer);
      this.overdue.delete(countdown);
    };
  }

  noteAnswer(startedAt: number, time: number, isSuccess: boolean): void {
    this.answeredAt = time;
    this.suspects = this.cuts = 0;
    if (!isSuccess) return;
    this.learnt.record(time - startedAt, time);
    this.setLimit();
  }

  private setLimit(): void {
    const ms = this.learnt.ms ?? Math.max(this.minMs, UNLEARNT_MS);
    if (ms !== this.timers.durationMs) this.timers = new TimerList(ms, false);
  }

  private readonly onOverdue = (countdown: Countdown): void => {
    const { startedAt, fork } = countdown;
    const time = fork.tick();
    if (wasStalled(startedAt, time)) return;
    this.overdue.add(countdown);
    if (startedAt >= this.answeredAt) this.suspects++;
    if (this.suspects < SUSPECTS) return;
    for (const hung of [...this.overdue]) {
      this.overdue.delete(hung);
      this.cuts++;
      expire(hung, Math.round(Math.min(this.timers.durationMs, time - hung.startedAt)));
    }
  };
}
