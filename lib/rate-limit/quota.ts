import { backgroundTimer, now } from '../core/clock.js';
import { LinkedList } from '../core/linked-list.js';
import type { Identity, State } from '../core/partitions.js';
import type { RateLimitSettings } from './rate-limit.options.js';

/**
 * Remembers when each recent attempt started. A token bucket or a fixed window would be smaller,
 * but lets twice the limit through around an edge, which is what a dependency punishes.
 */
export class Quota implements State<RateLimitSettings> {
  private starts: number[] = [];
  private oldest = 0;
  private readonly waiters = new LinkedList<() => void>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    public settings: RateLimitSettings,
    readonly identity: Identity,
  ) {}

  get idle(): boolean {
    return this.waiters.size === 0 && this.usedAt(now()) === 0;
  }

  configure(settings: RateLimitSettings): void {
    this.settings = settings;
    this.admitWaiters();
  }

  tryTake(time: number): boolean {
    if (this.waiters.size > 0 || this.usedAt(time) >= this.settings.limit) return false;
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
    const { limit, interval } = this.settings;
    const ahead = this.waiters.size;
    const blocking = this.usedAt(time) + (ahead % limit) - limit;
    const blockedSince = blocking < 0 ? undefined : this.starts[this.oldest + blocking];
    const firstRoundMs = blockedSince === undefined ? 0 : blockedSince + interval - time;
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

  private usedAt(time: number): number {
    const { interval } = this.settings;
    while ((this.starts[this.oldest] ?? Infinity) + interval <= time) this.oldest++;
    if (this.oldest > this.starts.length / 2) {
      this.starts = this.starts.slice(this.oldest);
      this.oldest = 0;
    }
    return this.starts.length - this.oldest;
  }

  private admitWaiters(): void {
    const time = now();
    while (this.waiters.size > 0 && this.usedAt(time) < this.settings.limit) {
      this.starts.push(time);
      this.waiters.shift()?.();
    }
    this.schedule();
  }

  private schedule(): void {
    clearTimeout(this.timer);
    if (this.waiters.size === 0) return;
    const { limit, interval } = this.settings;
    const freeAt = (this.starts.at(-limit) ?? -Infinity) + interval;
    this.timer = backgroundTimer(Math.max(0, Math.ceil(freeAt - now())), () => {
      this.admitWaiters();
    }).ref();
  }
}
