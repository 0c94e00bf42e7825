import { isTimeout } from '../classify/classify.js';
import { errorLabel } from '../classify/error-label.js';
import { currentInbound } from '../context/current-call.js';
import type { FinishedAttempt } from '../context/services.js';
import { LatencyHistogram } from '../support/stats/latency-histogram.js';
import { SlidingSum } from '../support/stats/sliding-sum.js';
import { RECENT_MS, Tally } from './tally.js';

const ADVICE_GENERATION_MS = 60_000;
const ADVICE_SAMPLES = 100;

/** What has lately become of one method's attempts. */
export class MethodLog {
  readonly errors = new Tally();
  readonly routes = new Tally();
  /** What policies with `observe` would have done. */
  readonly observed = new Tally();
  readonly attempts = new SlidingSum(RECENT_MS);
  readonly timeouts = new SlidingSum(RECENT_MS);
  /** Answers and timeouts over a longer time, for advice. Other failures say nothing of an answer's time. */
  readonly usual = new LatencyHistogram(ADVICE_GENERATION_MS, ADVICE_SAMPLES);
  /** When the trouble began that has not let up for `RECENT_MS` since. */
  troubledSince = 0;
  troubledAt = -Infinity;
  answeredAt = -Infinity;
  private latest = new LatencyHistogram(RECENT_MS / 2);
  private timedAt = -Infinity;

  recentLatency(time: number): LatencyHistogram | undefined {
    return time - this.timedAt < RECENT_MS / 2 ? this.latest : undefined;
  }

  /** `isAnswer` if its error was the dependency's answer, such as a 404. */
  noteAttempt({ durationMs, failure }: FinishedAttempt, isAnswer: boolean, time: number): void {
    const timedOut = failure !== undefined && !isAnswer && isTimeout(failure.error);
    this.attempts.add(1, time);
    if (failure) this.errors.add(errorLabel(failure.error), time);
    if (timedOut) this.timeouts.add(1, time);
    if (isAnswer) this.answeredAt = time;
    else this.noteTrouble(time);
    if (!isAnswer && !timedOut) return;
    if (!this.recentLatency(time)) this.latest = new LatencyHistogram(RECENT_MS / 2);
    this.timedAt = time;
    this.latest.record(durationMs, time);
    this.usual.record(durationMs, time);
  }

  noteTrouble(time: number): void {
    if (time - this.troubledAt > RECENT_MS) this.troubledSince = time;
    this.troubledAt = time;
    const route = currentInbound()?.routeName;
    if (route) this.routes.add(route, time);
  }
}
