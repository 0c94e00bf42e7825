import { Cohort, latenciesOf, quantile, type Sample, shareSlower, shiftBetween } from './cohort.js';

export interface LimitBounds {
  readonly min: number;
  readonly max: number;
  readonly initial: number;
}

// Ratios of latency to the baseline.
const CALM = 1.2;
const CONGESTED = 1.4;
/** A share of pairs that chance seldom gives. */
const CLEARLY = 0.6;
/** A cut leaves this much of the baseline as a queue there, so that no worker goes idle. */
const KEPT_QUEUE = 0.15;
/** Concurrency must change by this much to show whether latency depends on it. */
const TELLING_CHANGE = 1.6;
/** A cut to this far below a load that was calm may have been for a passing spike. */
const DEEP_CUT = 1.25;
const MOST_RETURNS = 3;
const SMALLEST_STEP = 0.05;
const BASELINE_SAMPLES = 48;
/** A queue that builds up slowly must not pass into the baseline. */
const BASELINE_RENEWAL_MS = 250;
const SHORTEST_COHORT_MS = 100;
const SHORTEST_SILENCE_MS = 3000;
const SILENT_PROBE_MS = 1000;

interface Reading {
  readonly latencies: readonly number[];
  readonly concurrency: number;
  readonly at: number;
}

/**
 * Finds how many calls a dependency takes at once. The limit grows while latency stays at its baseline.
 * When calls queue there, Little's law says how many are queued, and the limit drops by that many.
 */
export class AdaptiveLimit {
  /** The median latency when nothing queues there. */
  baselineMs: number | undefined;
  private estimate: number;
  private cohort = new Cohort();
  private baseline: Sample[] = [];
  /** The time in which four calls of five are answered. */
  private expectedMs = Infinity;
  private renewedAt = 0;
  private step = 1;
  /** How often lately a lower limit has brought latency down. */
  private usefulCuts = 0;
  /** The most calls at once that lately made no queue. */
  private calmAt = 0;
  /** How often in a row the limit has gone back there. */
  private returns = 0;
  /** Where latency has risen, until it is known why. */
  private suspect: Reading | undefined;
  /** When the first attempt began that has been followed by no answer. */
  private silentSince = Infinity;
  private isSilent = false;
  private isFailing = false;
  private lastBeganAt = 0;
  /** When the youngest attempt began that has been answered. */
  private answeredUpTo = -Infinity;

  constructor(private bounds: LimitBounds) {
    this.estimate = bounds.initial;
    this.configure(bounds);
  }

  get limit(): number {
    return Math.ceil(this.estimate);
  }

  get max(): number {
    return this.bounds.max;
  }

  /** Whether the dependency is known to take no more, so that a wait is unlikely to help. */
  get isSaturated(): boolean {
    return this.usefulCuts >= 2 || this.isSilent || this.estimate >= this.bounds.max;
  }

  configure(bounds: LimitBounds): void {
    this.bounds = bounds;
    this.moveTo(this.estimate);
  }

  noteBlocked(time: number): void {
    this.cohort.reachedLimit = true;
    this.review(time);
  }

  began(concurrency: number, startedAt: number): Sample | undefined {
    const { cohort } = this;
    this.silentSince = Math.min(this.silentSince, startedAt);
    this.lastBeganAt = startedAt;
    if (cohort.isClosed) return undefined;
    const sample = { startedAt, concurrency };
    cohort.add(sample);
    if (concurrency >= this.limit) cohort.reachedLimit = true;
    this.review(startedAt);
    return sample;
  }

  ended(
    sample: Sample | undefined,
    ending: Sample['ending'],
    startedAt: number,
    time: number,
  ): void {
    this.isFailing = ending !== 'answered';
    if (ending === 'answered') {
      this.answeredUpTo = Math.max(this.answeredUpTo, startedAt);
      this.cohort.answers++;
      this.silentSince = Infinity;
      this.isSilent = false;
    }
    if (!sample) return;
    sample.latencyMs = time - sample.startedAt;
    sample.ending = ending;
    this.review(time);
  }

  /** Whether an attempt that was cancelled had been slow enough to count as a timeout. */
  isOverdue(startedAt: number, time: number): boolean {
    return time - startedAt > 3 * this.expectedMs + SHORTEST_COHORT_MS;
  }

  /** Is called a few times a second while calls wait. */
  tick(active: number, time: number): void {
    this.noteBlocked(time);
    const { cohort, expectedMs } = this;
    this.isSilent = time - this.silentSince > Math.max(SHORTEST_SILENCE_MS, 8 * expectedMs);
    // Calls that hang for good must not keep every slot.
    if (time - this.lastBeganAt > Math.max(SILENT_PROBE_MS, 4 * expectedMs))
      this.moveTo(active + 1);
    // To wait for a slow dependency's answers at each step would take minutes.
    const isTooEarly = time - Math.min(cohort.openedAt, this.silentSince, time) < expectedMs;
    const isSlow = expectedMs > 5 * SHORTEST_COHORT_MS;
    const isInDoubt = this.step < 1 || this.isFailing || this.suspect !== undefined;
    if (isSlow && isTooEarly && !isInDoubt) this.moveTo(2 * this.estimate);
  }

  private review(time: number): void {
    const { cohort } = this;
    if (!cohort.isClosed) {
      if (cohort.samples.length < Math.min(16, Math.max(4, this.limit))) return;
      const lengthMs = Math.max(SHORTEST_COHORT_MS, this.baselineMs ?? 0);
      cohort.isClosed = cohort.reachedLimit || time - cohort.openedAt >= lengthMs;
    }
    if (!cohort.isClosed) return;
    const running = cohort.share(undefined);
    const isLate = time - cohort.lastStartedAt > 4 * this.expectedMs + SILENT_PROBE_MS;
    // Later attempts have been answered, so those that are missing are stuck rather than queued.
    const isOvertaken = this.answeredUpTo > cohort.lastStartedAt + SILENT_PROBE_MS;
    if (running > 0.25 && !(isLate && isOvertaken)) return;
    this.cohort = new Cohort();
    const isOutdated = isOvertaken && cohort.share('answered') < 0.5;
    if (isOutdated) this.moveTo(Math.max(this.estimate, cohort.peak * (1 + this.step)));
    else if (cohort.share('void') + running <= 0.8) this.decide(cohort, time);
  }

  private decide(cohort: Cohort, time: number): void {
    const { concurrency } = cohort;
    if (cohort.share('timed-out') >= 0.5) {
      this.usefulCuts = 2;
      this.suspect = undefined;
      this.cutTo(concurrency / 2);
      return;
    }
    if (this.baseline.length === 0) this.setBaseline(cohort.samples, time);
    const latencies = latenciesOf(cohort.samples, time);
    const baseline = latenciesOf(this.baseline, time);
    if (shareSlower(latencies, baseline, CONGESTED) > CLEARLY) {
      this.onCongestion(cohort, { latencies, concurrency, at: time }, baseline);
      return;
    }

    const { suspect } = this;
    this.suspect = undefined;
    if (suspect && this.returnToCalm()) return;
    if (suspect && concurrency < suspect.concurrency) this.usefulCuts++;
    const isCalm = shareSlower(latencies, baseline, CALM) <= CLEARLY;
    this.moveTo(Math.max(this.estimate, cohort.peak * (1 + (isCalm ? this.step : SMALLEST_STEP))));
    if (!isCalm) return;
    // The old load is calm again, so the cut had not been what helped.
    if (this.returns > 0 && !suspect) this.usefulCuts = Math.max(0, this.usefulCuts - 1);
    this.returns = 0;
    const untested = cohort.reachedLimit ? 0 : Math.min(this.estimate, this.bounds.initial);
    this.calmAt = Math.max(this.calmAt, concurrency, untested);
    this.step = Math.min(1, this.step * 1.6);
    if (this.step === 1) this.usefulCuts = 0;
    // The baseline may itself have been taken with a queue.
    if (shareSlower(baseline, latencies, CALM) > CLEARLY + 0.1)
      this.setBaseline(cohort.samples, time);
    else if (!cohort.reachedLimit) this.renewBaseline(cohort.samples, time);
  }

  /** When latency is down again, tries the old load. Otherwise each spike would leave the limit lower. */
  private returnToCalm(): boolean {
    if (this.calmAt <= DEEP_CUT * this.estimate || this.returns >= MOST_RETURNS) {
      this.calmAt = 0;
      return false;
    }
    this.returns++;
    this.usefulCuts++;
    // After a greater jump, a queue that is still building would pass for a slower dependency.
    this.moveTo(Math.min(this.calmAt, 2 * this.estimate));
    return true;
  }

  private onCongestion(cohort: Cohort, reading: Reading, baseline: readonly number[]): void {
    const { latencies, concurrency, at } = reading;
    const suspect = (this.suspect ??= reading);
    const [low, high] = concurrency < suspect.concurrency ? [reading, suspect] : [suspect, reading];
    const change = high.concurrency / low.concurrency;
    // Not even one worker would make our own calls wait so long.
    const isNotOurs =
      concurrency <= this.bounds.min || shareSlower(latencies, baseline, 2 * cohort.peak) > CLEARLY;
    const isTelling = suspect !== reading && (change >= TELLING_CHANGE || isNotOurs);
    const followsLoad = shareSlower(high.latencies, low.latencies, change ** 0.4) > 0.5;
    const hasLasted = !cohort.reachedLimit && at - suspect.at > SHORTEST_SILENCE_MS;
    if ((isTelling || hasLasted) && !followsLoad && cohort.share('timed-out') < 0.1) {
      // The dependency has become slower, whatever we send it.
      this.setBaseline(cohort.samples, at);
      this.suspect = undefined;
      this.usefulCuts = 0;
      this.step = 1;
      this.moveTo(Math.max(this.estimate, high.concurrency));
      return;
    }
    if (isTelling) this.suspect = reading;
    if (!cohort.reachedLimit) {
      this.moveTo(Math.min(this.estimate, 2 * suspect.concurrency + 2));
      return;
    }
    const waitMs = shiftBetween(latencies, baseline) - KEPT_QUEUE * quantile(baseline, 0.5);
    const queued = (waitMs * cohort.answers) / (at - cohort.openedAt);
    this.cutTo(Math.min(0.9 * concurrency, Math.max(0.4 * concurrency, concurrency - queued)));
  }

  private cutTo(estimate: number): void {
    this.step = SMALLEST_STEP;
    this.moveTo(Math.min(this.estimate, estimate));
  }

  private renewBaseline(samples: readonly Sample[], time: number): void {
    const due = Math.floor((time - this.renewedAt) / BASELINE_RENEWAL_MS);
    const count = Math.max(due, BASELINE_SAMPLES - this.baseline.length);
    if (count > 0) this.setBaseline([...this.baseline, ...samples.slice(-count)], time);
  }

  private setBaseline(samples: readonly Sample[], time: number): void {
    this.baseline = samples.filter(({ ending }) => ending !== 'void').slice(-BASELINE_SAMPLES);
    const latencies = latenciesOf(this.baseline, time);
    this.baselineMs = quantile(latencies, 0.5);
    this.expectedMs = quantile(latencies, 0.8);
    this.renewedAt = time;
  }

  private moveTo(estimate: number): void {
    this.estimate = Math.min(this.bounds.max, Math.max(this.bounds.min, estimate));
  }
}
