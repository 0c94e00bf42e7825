import { numberWhere } from '../options.js';
import { LatencyHistogram } from './latency-histogram.js';

export const percentile = numberWhere(
  'a percentile from 50 to 99.99 (write 99, not 0.99)',
  (value) => value >= 50 && value <= 99.99,
);

export interface LearningSettings {
  readonly percentile: number;
  readonly multiplier?: number;
  readonly min: number;
  readonly max?: number;
}

const GENERATION_MS = 30_000;
const FEWEST_SAMPLES = 20;
const SAMPLES_PER_ESTIMATE = 10;

/** A duration that follows a percentile of recent latency, within bounds. */
export class LearntDuration {
  /** `max` until there are enough samples to have seen the percentile. */
  ms: number | undefined;
  private samples: LatencyHistogram;
  private sinceEstimate = 0;

  constructor(private settings: LearningSettings) {
    this.samples = new LatencyHistogram(GENERATION_MS, this.samplesNeeded);
    this.ms = settings.max;
  }

  private get samplesNeeded(): number {
    return Math.max(FEWEST_SAMPLES, Math.round(100 / (100 - this.settings.percentile)));
  }

  configure(settings: LearningSettings): void {
    this.settings = settings;
    this.estimate();
  }

  /** An attempt that was cut counts with the time that it had run, or the estimate would sink. */
  record(latencyMs: number, time: number): void {
    this.samples.record(latencyMs, time);
    if (++this.sinceEstimate >= SAMPLES_PER_ESTIMATE) this.estimate();
  }

  forget(): void {
    this.samples = new LatencyHistogram(GENERATION_MS, this.samplesNeeded);
    this.estimate();
  }

  private estimate(): void {
    const { percentile, multiplier = 1, min, max } = this.settings;
    const seen =
      this.samples.count >= this.samplesNeeded ? this.samples.percentile(percentile) : undefined;
    this.sinceEstimate = 0;
    this.ms =
      seen === undefined
        ? max
        : Math.min(max ?? Infinity, Math.max(min, Math.ceil(seen * multiplier)));
  }
}

export function validateBounds(option: string, bounds: unknown): string | undefined {
  const { min = 0, max = Infinity } = Object(bounds) as { min?: number; max?: number };
  return min > max ? `option "${option}.min" is more than "${option}.max".` : undefined;
}
