import { backgroundTimer, now } from '../../contract/index.js';
import { Backlog } from '../../support/stats/backlog.js';
import type { AdaptiveLimit } from './adaptive-limit.js';

const MAX_WAITERS = 100_000;
const TICK_MS = 250;
const PATIENT_TICKS = 8;
/** Shedding ends when the queue has had room for this many ticks. */
const CALM_TICKS = 4;

/** What the queue needs of its bulkhead. */
interface Owner {
  readonly unanswered: number;
  readonly queued: number;
  /** Applies the limit, and the queue's room. */
  adapt(): void;
}

/**
 * The queue of an adaptive bulkhead. A call waits for as long as the limit may still grow or the
 * backlog shrink. Only when neither holds is the queue kept short.
 */
export class AdaptiveQueue {
  private readonly backlog = new Backlog(PATIENT_TICKS, TICK_MS);
  private timer: NodeJS.Timeout | undefined;
  private standingTicks = 0;
  private sheddingTicks = 0;

  constructor(
    private readonly owner: Owner,
    private readonly adaptive: AdaptiveLimit,
  ) {}

  get room(): number {
    return this.isShedding ? Math.ceil(this.adaptive.limit / 2) : MAX_WAITERS;
  }

  /** In a queue that stands, the oldest callers are the likeliest to have given up by the time they are served. */
  get servesNewest(): boolean {
    return this.standingTicks > 0 && !this.isShedding;
  }

  get isShedding(): boolean {
    return this.sheddingTicks > 0 && this.adaptive.isSaturated;
  }

  noteBlocked(): void {
    this.backlog.join();
    if (this.isShedding && this.owner.queued >= this.room) this.sheddingTicks = CALM_TICKS;
    this.timer ??= backgroundTimer(TICK_MS, this.tick);
  }

  noteServed(): void {
    this.backlog.serve();
    if (this.owner.queued > 0) return;
    this.backlog.reset();
    this.standingTicks = 0;
  }

  private readonly tick = (): void => {
    const { owner, adaptive, backlog } = this;
    this.sheddingTicks = this.isShedding ? this.sheddingTicks - 1 : 0;
    if (owner.queued > 0) {
      this.standingTicks++;
      backlog.tick();
      adaptive.tick(owner.unanswered, now());
      if (backlog.isOverwhelmed && adaptive.isSaturated) this.sheddingTicks = CALM_TICKS;
      owner.adapt();
    } else {
      backlog.reset();
      this.standingTicks = 0;
    }
    const isNeeded = owner.queued > 0 || this.sheddingTicks > 0;
    this.timer = isNeeded ? backgroundTimer(TICK_MS, this.tick) : undefined;
  };
}
