import { backgroundTimer, type Identity, now, type State } from '../../contract/index.js';
import { LinkedList } from '../../support/collections/linked-list.js';
import { limitOf } from '../../support/partitions.js';
import type { RateLimitSettings } from './rate-limit.options.js';

/**
 * Remembers when each recent attempt started. A token bucket or a fixed window would be smaller,
 * but lets twice the limit through around an edge, which is what a dependency punishes.
 */
export class Quota implements State<RateLimitSettings> {
  limit: number;
  /** Turns that were given, and whose attempts still wait for another limit. */
  private held = 0;
  private starts: number[] = [];
  private oldest = 0;
  private readonly waiters = new LinkedList<() => void>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    public settings: RateLimitSettings,
    readonly identity: Identity,
  ) {
    this.limit = limitOf(settings.limit, identity);
  }

  get queued(): number {
    return this.waiters.size;
  }

  get idle(): boolean {
    return this.waiters.size === 0 && this.usedAt(now()) === 0;
  }

  configure(settings: RateLimitSettings): void {
    this.settings = settings;
    if (typeof settings.limit === 'number') this.limit = settings.limit;
    this.admitWaiters();
  }

  /** Asks for its partition's limit again, as that may have changed. */
  refresh(): void {
    const limit = limitOf(this.settings.limit, this.identity);
    if (limit === this.limit) return;
    this.limit = limit;
    this.admitWaiters();
  }

  /** Keeps the turn that was just taken until it is told when its attempt started, or that it never will. */
  hold(): (startedAt: number | undefined) => void {
    if (this.starts.length > this.oldest) this.starts.pop();
    this.held++;
    return (startedAt) => {
      this.held--;
      if (startedAt !== undefined) this.note(startedAt);
      this.admitWaiters();
    };
  }

  tryTake(time: number): boolean {
    if (this.waiters.size > 0 || this.usedAt(time) >= this.limit) return false;
    this.starts.push(time);
    return true;
  }

  /** Counts an attempt that was admitted elsewhere. */
  note(time: number): void {
    this.usedAt(time);
    this.starts.push(time);
  }

  /** How long a new waiter would wait, if none ahead of it left. */
  waitMs(time: number): number {
    const {
      limit,
      settings: { interval },
    } = this;
    const ahead = this.waiters.size;
    const blocking = this.usedAt(time) + (ahead % limit) - limit;
    const firstRoundMs =
      blocking < 0 ? 0 : (this.starts[this.oldest + blocking] ?? time) + interval - time;
    return firstRoundMs + Math.floor(ahead / limit) * interval;
  }

  /** Returns the function that leaves the queue. One who leaves has used nothing. */
  enqueue(admit: () => void): () => void {
    const place = this.waiters.push(admit);
    if (this.waiters.size === 1) this.schedule();
    return () => {
      this.waiters.remove(place);
      if (this.waiters.size === 0) clearTimeout(this.timer);
    };
  }

  usedAt(time: number): number {
    const { interval } = this.settings;
    while ((this.starts[this.oldest] ?? Infinity) + interval <= time) this.oldest++;
    if (this.oldest > this.starts.length / 2) {
      this.starts = this.starts.slice(this.oldest);
      this.oldest = 0;
    }
    return this.starts.length - this.oldest + this.held;
  }

  private admitWaiters(): void {
    const time = now();
    while (this.waiters.size > 0 && this.usedAt(time) < this.limit) {
      this.starts.push(time);
      this.waiters.shift()?.();
    }
    this.schedule();
  }

  private schedule(): void {
    clearTimeout(this.timer);
    if (this.waiters.size === 0 || this.held >= this.limit) return;
    const freeAt = (this.starts.at(this.held - this.limit) ?? -Infinity) + this.settings.interval;
    this.timer = backgroundTimer(Math.max(0, Math.ceil(freeAt - now())), () => {
      this.admitWaiters();
    }).ref();
  }
}
