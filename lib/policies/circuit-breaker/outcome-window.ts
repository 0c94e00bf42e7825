import type { Tally } from '../../fleet/distributed-state.js';
import { SlidingSum } from '../../support/stats/sliding-sum.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';

/** A counted call is `SUCCEEDED` or `FAILED`, either of them perhaps combined with `SLOW`. */
export type Verdict = number;
export const SUCCEEDED = 0;
export const FAILED = 1;
export const SLOW = 2;

/** The calls that a closed breaker judges. */
export class OutcomeWindow {
  /** The last few verdicts: a count window, or what a time window reaches back to. */
  private readonly ring: Uint8Array;
  private position = 0;
  private readonly latest: Tally = { calls: 0, failed: 0, slow: 0 };
  private readonly recent: Tally = { calls: 0, failed: 0, slow: 0 };
  private sums: Record<keyof Tally, SlidingSum> | undefined;

  constructor(private readonly settings: Pick<CircuitBreakerSettings, 'window' | 'minimumCalls'>) {
    const { window, minimumCalls } = settings;
    this.ring = new Uint8Array(typeof window === 'number' ? minimumCalls : window.calls);
    if (typeof window === 'number') {
      this.sums = {
        calls: new SlidingSum(window),
        failed: new SlidingSum(window),
        slow: new SlidingSum(window),
      };
    }
  }

  /** Returns what there is to judge, or nothing while there are too few calls. */
  record(verdict: Verdict, time: number): Tally | undefined {
    this.remember(verdict);
    return this.add(1, verdict, time);
  }

  /**
   * Turns a success into a failure, for a stream that broke off after it was counted. Any will do,
   * since the rate comes out the same; with none left, it is a call of its own.
   */
  amend(time: number): Tally | undefined {
    const { ring, latest, position } = this;
    const places = Array.from(
      { length: latest.calls },
      (_, age) => (position - 1 - age + ring.length) % ring.length,
    );
    const place = places.find((it) => !((ring[it] ?? FAILED) & FAILED));
    if (place === undefined) {
      this.remember(FAILED);
    } else {
      ring[place] = (ring[place] ?? SUCCEEDED) | FAILED;
      latest.failed++;
    }
    const { calls, failed } = this.tallyAt(time);
    return this.add(calls > failed ? 0 : 1, FAILED, time);
  }

  private add(calls: number, verdict: Verdict, time: number): Tally | undefined {
    const { latest, recent, sums, ring } = this;
    const { minimumCalls } = this.settings;
    if (sums !== undefined) {
      recent.calls = sums.calls.add(calls, time);
      recent.failed = sums.failed.add(verdict & FAILED, time);
      recent.slow = sums.slow.add(verdict >> 1, time);
      if (recent.calls >= minimumCalls) return recent;
    }
    return latest.calls >= Math.min(minimumCalls, ring.length) ? latest : undefined;
  }

  /** What the window holds, without reaching back. */
  tallyAt(time: number): Tally {
    const { sums } = this;
    if (!sums) return { ...this.latest };
    return { calls: sums.calls.at(time), failed: sums.failed.at(time), slow: sums.slow.at(time) };
  }

  /** A window for new settings that keeps as much of this one as still applies. */
  resized(settings: CircuitBreakerSettings): OutcomeWindow {
    const resized = new OutcomeWindow(settings);
    if (settings.window === this.settings.window) resized.sums = this.sums;
    const { ring, position, latest } = this;
    for (let age = latest.calls; age > 0; age--) {
      resized.remember(ring[(position - age + ring.length) % ring.length] ?? SUCCEEDED);
    }
    return resized;
  }

  private remember(verdict: Verdict): void {
    const { ring, latest } = this;
    const dropped = ring[this.position] ?? SUCCEEDED;
    ring[this.position] = verdict;
    if (++this.position === ring.length) this.position = 0;
    if (latest.calls < ring.length) latest.calls++;
    latest.failed += (verdict & FAILED) - (dropped & FAILED);
    latest.slow += (verdict >> 1) - (dropped >> 1);
  }
}
