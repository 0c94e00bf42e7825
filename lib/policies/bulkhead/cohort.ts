/** Latency below this is scheduling noise. */
const NOISE_MS = 5;
const MOST_SAMPLES = 24;

/** One attempt, as an adaptive limit sees it. */
export interface Sample {
  readonly startedAt: number;
  /** How many were running then, itself included. */
  readonly concurrency: number;
  latencyMs?: number;
  /** `void` is one that ended without telling anything of the dependency's speed. */
  ending?: 'answered' | 'timed-out' | 'void';
}

export function quantile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * share)] ?? 0;
}

/** Each latency so far. A timeout would have taken longer, and so may one that is still running. */
export function latenciesOf(samples: readonly Sample[], time: number): number[] {
  return samples
    .filter(({ ending }) => ending !== 'void')
    .map(
      ({ latencyMs, startedAt, ending }) =>
        (latencyMs ?? time - startedAt) * (ending === 'timed-out' ? 2 : 1),
    );
}

/**
 * The share of pairs in which `these` is more than `factor` times `those`. Unlike a mean, it is not
 * moved by a few very slow calls, and unlike a percentile it bears two humps.
 */
export function shareSlower(
  these: readonly number[],
  those: readonly number[],
  factor: number,
): number {
  let slower = 0;
  for (const one of these) for (const other of those) if (one > other * factor + NOISE_MS) slower++;
  return slower / (these.length * those.length);
}

/** How much longer `these` take, as the median difference. */
export function shiftBetween(these: readonly number[], those: readonly number[]): number {
  return quantile(
    these.flatMap((one) => those.map((other) => one - other)),
    0.5,
  );
}

/** The last attempts to start under one limit. Going by their start keeps quick ones from being overcounted. */
export class Cohort {
  readonly samples: Sample[] = [];
  isClosed = false;
  reachedLimit = false;
  /** Of any attempt, since it was opened. */
  answers = 0;
  openedAt = Infinity;

  get peak(): number {
    return Math.max(...this.samples.map(({ concurrency }) => concurrency));
  }

  get concurrency(): number {
    return quantile(
      this.samples.map(({ concurrency }) => concurrency),
      0.5,
    );
  }

  get lastStartedAt(): number {
    return this.samples.at(-1)?.startedAt ?? Infinity;
  }

  add(sample: Sample): void {
    this.openedAt = Math.min(this.openedAt, sample.startedAt);
    if (this.samples.push(sample) > MOST_SAMPLES) this.samples.shift();
  }

  share(ending: Sample['ending']): number {
    let count = 0;
    for (const sample of this.samples) if (sample.ending === ending) count++;
    return count / this.samples.length;
  }
}
