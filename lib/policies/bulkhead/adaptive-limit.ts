import { Round } from './latency-round.js';

export interface LimitBounds {
  readonly min: number;
  readonly max: number;
  readonly initial: number;
}

// Ratios of the mean latency to the baseline.
const CALM = 1.15;
const CONGESTED = 1.4;
/** A cut leaves this much more than the capacity, so that no worker there goes idle. */
const MARGIN = 1.2;
/** Cuts down to this share that did not bring latency down show that load is not its cause. */
const TELLING_CUT = 0.65;
/** A healthy dependency gets this multiple of what it is asked for. */
const HEADROOM = 2;
const FEWEST_SAMPLES = 10;
const BASELINE_SAMPLES = 300;
const PATIENCE_MS = 600;
const SMALLEST_STEP = 0.05;

/** The latency of the dependency when nothing queues there. */
interface Baseline {
  mean: number;
  variance: number;
  samples: number;
  isChecked?: boolean;
}

/**
 * Finds how many calls a dependency takes at once. When they queue there, it is working flat out,
 * and Little's law gives its capacity: throughput times the latency without a queue. Latency lowers
 * the limit only while calls are reaching it, so noise alone never makes it shed.
 */
export class AdaptiveLimit {
  private estimate: number;
  private round: Round | undefined;
  private baseline: Baseline | undefined;
  private step = 0.5;
  /** Whether the last round neither reached the limit nor showed a queue. */
  private isAtEase = true;
  /** The limit to go back to, while a lower one is tried in order to check the baseline. */
  private afterCheck: number | undefined;
  private beforeCuts: { readonly estimate: number; readonly latency: number } | undefined;

  constructor(private bounds: LimitBounds) {
    this.estimate = bounds.initial;
    this.configure(bounds);
  }

  get limit(): number {
    return Math.ceil(this.estimate);
  }

  configure(bounds: LimitBounds): void {
    this.bounds = bounds;
    this.moveTo(this.estimate);
  }

  /** Notes how many calls want a slot, the new one included. */
  demand(calls: number, time: number): void {
    const round = (this.round ??= new Round(time));
    round.peak = Math.max(round.peak, calls);
    if (calls > this.limit) round.reachedLimit = true;
  }

  record(latencyMs: number, timedOut: boolean, running: number, time: number): void {
    const { round } = this;
    if (!round) return;
    round.add(latencyMs, timedOut, running, time);
    // Demand also rises when a queue forms there, and the limit must not chase that.
    const isQuick = !timedOut && latencyMs <= (this.baseline?.mean ?? Infinity) * CALM;
    if (isQuick && this.isAtEase && !round.reachedLimit && this.estimate < round.peak * HEADROOM) {
      this.moveTo(this.estimate + 1);
    }
    const elapsedMs = time - round.startedAt;
    if (!this.isConclusive(round, elapsedMs)) return;

    const before = this.limit;
    this.decide(round);
    this.round = new Round(time, this.limit < before ? Math.min(before, round.peak) : 0);
  }

  private standardError({ variance, count }: Round): number {
    // A short round may have missed the slow calls altogether.
    return Math.sqrt(Math.max(variance, this.baseline?.variance ?? 0) / count);
  }

  /** With widely spread latencies, the first answers of a round are only the quick ones. */
  private spread(round: Round): number {
    return (this.standardError(round) * Math.sqrt(round.count)) / round.mean;
  }

  private isConclusive(round: Round, elapsedMs: number): boolean {
    const { count, mean } = round;
    const baselineMs = this.baseline?.mean ?? mean;
    if (count < 2 || elapsedMs < Math.min(mean, baselineMs) * (1 + this.spread(round)))
      return false;
    if (count < FEWEST_SAMPLES) return elapsedMs >= PATIENCE_MS * 4;
    const error = this.standardError(round);
    const isPrecise = count >= FEWEST_SAMPLES * 5 && error <= mean * 0.05;
    return isPrecise || elapsedMs >= PATIENCE_MS || mean - 4 * error > baselineMs * CONGESTED;
  }

  private decide(round: Round): void {
    const { perMs } = round;
    if (round.timeouts > round.count / 2) {
      this.isAtEase = false;
      this.step = SMALLEST_STEP;
      this.beforeCuts = this.afterCheck = undefined;
      const capacity = perMs * (this.baseline?.mean ?? Infinity);
      this.moveTo(Math.min(this.estimate * 0.7, capacity));
      return;
    }

    const { mean } = round;
    const error = this.standardError(round);
    const baseline = this.baseline ?? this.resetBaseline(round);
    const isTimingOut = round.timeouts > Math.max(2, round.count / 10);
    const isCongested = isTimingOut || mean - 2 * error > baseline.mean * CONGESTED;
    this.isAtEase = !isCongested && !round.reachedLimit;
    if (isCongested) {
      this.afterCheck = undefined;
      if (round.reachedLimit) this.cut(round, baseline);
      return;
    }
    if (this.afterCheck !== undefined) {
      this.finishCheck(round, baseline, this.afterCheck);
      return;
    }

    this.beforeCuts = undefined;
    // The baseline is a sample too. One that came out low by chance must be able to rise.
    const doubt = Math.hypot(error, Math.sqrt(baseline.variance / baseline.samples));
    if (mean <= baseline.mean + 2 * doubt) this.refineBaseline(baseline, round);
    this.step = mean - error < baseline.mean * CALM ? Math.min(1, this.step * 1.6) : SMALLEST_STEP;
    if (this.estimate < round.peak * HEADROOM) {
      // Growth that the latency does not show yet is not built upon.
      const inUse = Math.min(this.estimate, perMs * mean * MARGIN + 1);
      const grown = round.reachedLimit
        ? inUse * (1 + this.step)
        : this.estimate * (1 + SMALLEST_STEP);
      this.moveTo(Math.max(this.estimate + SMALLEST_STEP, grown));
    }
  }

  private cut(round: Round, baseline: Baseline): void {
    const error = this.standardError(round);
    const before = (this.beforeCuts ??= { estimate: this.estimate, latency: round.mean });
    const shareLeft = this.estimate / before.estimate;
    const hasHelped = round.mean - error < before.latency * shareLeft ** 0.25;
    const isSpent = shareLeft <= TELLING_CUT || this.estimate <= this.bounds.min;
    this.step = SMALLEST_STEP;
    if (isSpent && !hasHelped) {
      // The dependency has become slower, whatever we send it.
      this.resetBaseline(round);
      this.beforeCuts = undefined;
      this.step = 0.25;
      this.moveTo(before.estimate);
    } else {
      this.moveTo(Math.min(this.estimate * 0.85, round.perMs * baseline.mean * MARGIN));
      if (!baseline.isChecked) this.startCheck();
    }
  }

  /** The baseline may itself have been taken with a queue. If so, half the load will be quicker. */
  private startCheck(): void {
    this.afterCheck = this.estimate;
    this.moveTo(this.estimate / 2);
  }

  private finishCheck(round: Round, baseline: Baseline, resumeAt: number): void {
    const isQuicker = (round.fullMean + 2 * this.standardError(round)) * CALM < baseline.mean;
    this.beforeCuts = this.afterCheck = undefined;
    if (isQuicker) {
      this.moveTo((resumeAt * round.fullMean) / baseline.mean);
      this.resetBaseline(round);
    } else {
      this.moveTo(resumeAt);
      this.refineBaseline(baseline, round);
      baseline.isChecked = true;
    }
  }

  private resetBaseline({ fullMean: mean, variance, count }: Round): Baseline {
    return (this.baseline = { mean, variance, samples: Math.min(count, BASELINE_SAMPLES) });
  }

  private refineBaseline(baseline: Baseline, { fullMean: mean, variance, count }: Round): void {
    const weight = count / (count + baseline.samples);
    baseline.mean += weight * (mean - baseline.mean);
    baseline.variance += weight * (variance - baseline.variance);
    baseline.samples = Math.min(baseline.samples + count, BASELINE_SAMPLES);
  }

  private moveTo(estimate: number): void {
    this.estimate = Math.min(this.bounds.max, Math.max(this.bounds.min, estimate));
  }
}
