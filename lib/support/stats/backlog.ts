/** Fewer waiters than this may be chance. */
const FEWEST = 20;

/** Tells a queue that is fed faster than it is served from one that is working off a burst. */
export class Backlog {
  private joined = 0;
  private served = 0;
  private readonly history: { readonly excess: number; readonly served: number }[] = [];

  /** It must have grown through both halves of so many ticks. */
  constructor(
    private readonly ticks: number,
    private readonly tickMs: number,
  ) {}

  /** Whether it keeps growing, and has more than a second's work. */
  get isOverwhelmed(): boolean {
    const { history, ticks } = this;
    const [first, middle, last] = [0, ticks / 2, ticks].map((it) => history[it]);
    if (!first || !middle || !last) return false;
    const perSecond = ((last.served - first.served) * 1000) / (ticks * this.tickMs);
    const isGrowing = first.excess < middle.excess && middle.excess < last.excess;
    return isGrowing && last.excess >= Math.max(FEWEST, perSecond);
  }

  join(): void {
    this.joined++;
  }

  serve(): void {
    this.served++;
  }

  /** Is called at each tick while there are waiters. */
  tick(): void {
    const { history, joined, served } = this;
    if (history.push({ excess: joined - served, served }) > this.ticks + 1) history.shift();
  }

  /** The queue is empty. */
  reset(): void {
    this.joined = this.served = this.history.length = 0;
  }
}
