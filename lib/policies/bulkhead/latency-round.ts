/** Latency below this is scheduling noise. */
const FLOOR_MS = 1;
const TOLERANCE = 1.4;

/** The calls that finished between two decisions of an adaptive limit. */
export class Round {
  count = 0;
  timeouts = 0;
  peak = 0;
  reachedLimit = false;
  private endedAt = 0;
  private othersRunning = 0;
  private sum = 0;
  private sumOfSquares = 0;

  /** The first `toSkip` calls began under an earlier limit, and still show its queue. */
  constructor(
    public startedAt: number,
    private toSkip = 0,
  ) {}

  get mean(): number {
    return this.sum / this.count;
  }

  get variance(): number {
    return Math.max(0, this.sumOfSquares / this.count - this.mean ** 2);
  }

  get perMs(): number {
    return this.count / (this.endedAt - this.startedAt);
  }

  /** The mean, raised if far more calls are running than it explains: the slow have yet to answer. */
  get fullMean(): number {
    return Math.max(this.mean, this.othersRunning / this.count / this.perMs / TOLERANCE);
  }

  add(latencyMs: number, timedOut: boolean, running: number, time: number): void {
    if (this.toSkip > 0) {
      this.toSkip--;
      this.startedAt = time;
      return;
    }
    this.count++;
    this.endedAt = time;
    this.othersRunning += running - 1;
    if (timedOut) this.timeouts++;
    this.sum += latencyMs + FLOOR_MS;
    this.sumOfSquares += (latencyMs + FLOOR_MS) ** 2;
  }
}
