const SUB_BUCKET_BITS = 4;
const SUB_BUCKETS = 1 << SUB_BUCKET_BITS;
const MAX_MICROS = 2 ** 31 - 1;
const BUCKETS = (32 - SUB_BUCKET_BITS) * SUB_BUCKETS;

/** Sixteen buckets for each doubling, from 1 µs to 35 minutes. */
function bucketOf(ms: number): number {
  const micros = Math.min(Math.max(ms * 1000, 0), MAX_MICROS) | 0;
  const shift = Math.max(0, 31 - SUB_BUCKET_BITS - Math.clz32(micros));
  return shift * SUB_BUCKETS + (micros >> shift);
}

function upperBoundMs(bucket: number): number {
  const shift = Math.max(0, (bucket >> SUB_BUCKET_BITS) - 1);
  return ((bucket - shift * SUB_BUCKETS + 1) * 2 ** shift) / 1000;
}

/**
 * Recent latencies in fixed memory. A percentile is at most 6.25% too high. It keeps two
 * generations, and drops the older when the newer is `generationMs` old and has `minSamples`.
 */
export class LatencyHistogram {
  private current = new Uint32Array(BUCKETS);
  private previous = new Uint32Array(BUCKETS);
  private currentCount = 0;
  private previousCount = 0;
  private rotateAt = -Infinity;

  constructor(
    private readonly generationMs: number,
    private readonly minSamples = 0,
  ) {}

  get count(): number {
    return this.currentCount + this.previousCount;
  }

  record(ms: number, time: number): void {
    if (time >= this.rotateAt && this.currentCount >= this.minSamples) this.rotate(time);
    const bucket = bucketOf(ms);
    this.current[bucket] = (this.current[bucket] ?? 0) + 1;
    this.currentCount++;
  }

  /** `percent` is 0 to 100. Without samples there is no answer. */
  percentile(percent: number): number | undefined {
    let remaining = Math.max(1, Math.ceil((this.count * percent) / 100));
    for (let bucket = 0; bucket < BUCKETS; bucket++) {
      remaining -= (this.current[bucket] ?? 0) + (this.previous[bucket] ?? 0);
      if (remaining <= 0) return upperBoundMs(bucket);
    }
    return undefined;
  }

  private rotate(time: number): void {
    [this.current, this.previous] = [this.previous.fill(0), this.current];
    this.previousCount = this.currentCount;
    this.currentCount = 0;
    this.rotateAt = time + this.generationMs;
  }
}
