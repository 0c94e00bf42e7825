const BUCKETS = 20;

/** A sum over the last `windowMs`. An amount leaves it up to a twentieth of the window early. */
export class SlidingSum {
  private readonly buckets = new Array<number>(BUCKETS).fill(0);
  private readonly bucketMs: number;
  private index = 0;
  /** What has been added since the last bucket was closed. */
  private open = 0;
  private bucketEndsAt = -Infinity;
  private total = 0;

  constructor(windowMs: number) {
    this.bucketMs = windowMs / BUCKETS;
  }

  /** Returns the new sum. */
  add(amount: number, time: number): number {
    if (time >= this.bucketEndsAt) this.advance(time);
    this.open += amount;
    return (this.total += amount);
  }

  at(time: number): number {
    return this.add(0, time);
  }

  private advance(time: number): void {
    this.buckets[this.index] = this.open;
    this.open = 0;
    const steps = Math.floor((time - this.bucketEndsAt) / this.bucketMs) + 1;
    for (let step = Math.min(steps, BUCKETS); step > 0; step--) {
      this.index = (this.index + 1) % BUCKETS;
      this.total -= this.buckets[this.index] ?? 0;
      this.buckets[this.index] = 0;
    }
    this.bucketEndsAt =
      steps < BUCKETS ? this.bucketEndsAt + steps * this.bucketMs : time + this.bucketMs;
  }
}
