import { performance } from 'node:perf_hooks';

/** A loop that is this late has more work in it than it should. */
const LAGGING_MS = 40;
const FAR_BEHIND_MS = 120;
const BUSY = 0.85;
/** The capacity is taken over this many windows, less the longest, so that one pause does not count. */
const WINDOWS = 8;
const BURST_MS = 30;
const SMALLEST_BURST = 2;

/**
 * How fast requests may be let in. Their work may come later, after a body or a query, so it is not
 * enough to watch how long letting them in takes.
 */
export class Pace {
  /** Responses for each millisecond in which the loop is busy. */
  capacity = 0;
  private perMs = Infinity;
  private tokens = 0;
  private takenInTurn = 0;
  private filledAt = 0;
  private finished = 0;
  private usage = performance.eventLoopUtilization();
  private readonly windows: { finished: number; activeMs: number }[] = [];

  readonly noteFinished = (): void => {
    this.finished++;
  };

  get isLimited(): boolean {
    return this.perMs < Infinity;
  }

  endTurn(): void {
    this.takenInTurn = 0;
  }

  /** Whether the responses of this window, and a few that are still to come, account for half of this time. */
  explains(ms: number): boolean {
    return (this.finished + 2) / this.capacity >= ms / 2;
  }

  tryTake(time: number): boolean {
    const { perMs } = this;
    const isTurnFull =
      this.capacity > 0 && ++this.takenInTurn > Math.max(SMALLEST_BURST, this.capacity * BURST_MS);
    if (isTurnFull || perMs === Infinity) return !isTurnFull;
    const most = Math.max(SMALLEST_BURST, perMs * BURST_MS);
    this.tokens = Math.min(most, this.tokens + (time - this.filledAt) * perMs);
    this.filledAt = time;
    if (this.tokens < 1) return false;
    this.tokens--;
    return true;
  }

  /** Ends a window, whose timer came `lagMs` late. */
  update(lagMs: number, hasWaiters: boolean): void {
    const { windows } = this;
    const usage = performance.eventLoopUtilization();
    const { active, utilization } = performance.eventLoopUtilization(usage, this.usage);
    this.usage = usage;
    if (windows.push({ finished: this.finished, activeMs: active }) > WINDOWS) windows.shift();
    this.finished = 0;
    const kept = windows
      .toSorted((a, b) => a.activeMs - b.activeMs)
      .slice(0, Math.max(1, windows.length - 1));
    const sum = (field: 'finished' | 'activeMs'): number =>
      kept.reduce((total, it) => total + it[field], 0);
    this.capacity = Math.max(1, sum('finished')) / Math.max(1, sum('activeMs'));

    if (lagMs >= LAGGING_MS && utilization >= BUSY) {
      this.perMs = this.capacity * (lagMs >= FAR_BEHIND_MS ? 0.8 : 1);
    } else if (hasWaiters) {
      this.perMs = Math.min(
        this.perMs * (utilization < BUSY || lagMs < LAGGING_MS / 2 ? 1.3 : 1.05),
        2 * this.capacity + 1 / BURST_MS,
      );
    } else if (utilization < BUSY) {
      this.perMs = Infinity;
    }
  }
}
