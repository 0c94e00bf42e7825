import { backgroundTimer, type Identity, now, type State } from '../../contract/index.js';
import { LinkedList } from '../../support/collections/linked-list.js';
import { limitOf } from '../../support/partitions.js';
import type { RateLimitSettings } from './rate-limit.options.js';
import { type Turn, TurnLog } from './turn-log.js';

interface Waiter {
  readonly cost: number;
  readonly admit: (turn: Turn) => void;
}

/** Who may start now, and who waits. Waiters go strictly in order, so a large call is never passed. */
export class Quota implements State<RateLimitSettings> {
  limit: number;
  pausedUntil = 0;
  /** What the turns cost that were given, and whose attempts still wait for another limit. */
  private held = 0;
  private queuedCost = 0;
  /** The largest call that found the queue too long, and until when that counts. */
  private refused = { cost: 0, until: 0 };
  private readonly log = new TurnLog();
  private readonly waiters = new LinkedList<Waiter>();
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
    const time = now();
    return this.waiters.size === 0 && this.usedAt(time) === 0 && time >= this.pausedUntil;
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

  /** Keeps a turn until it is told when its attempt started, or that it never will. */
  hold(turn: Turn): (startedAt: number | undefined) => Turn | undefined {
    const { cost } = turn;
    this.log.remove(turn);
    this.held += cost;
    return (startedAt) => {
      this.held -= cost;
      const started = startedAt === undefined ? undefined : this.note(startedAt, cost);
      this.admitWaiters();
      return started;
    };
  }

  tryTake(time: number, cost: number): Turn | undefined {
    return this.waiters.size === 0 && this.hasRoom(time, cost)
      ? this.log.add(time, cost)
      : undefined;
  }

  /** Counts an attempt that was admitted elsewhere. */
  note(time: number, cost: number): Turn {
    this.usedAt(time);
    return this.log.add(time, cost);
  }

  /** Frees a part of a turn that cost less than was thought. */
  refund(turn: Turn, amount: number): void {
    this.usedAt(now());
    this.log.reduce(turn, amount);
    this.admitWaiters();
  }

  pause(until: number): void {
    this.pausedUntil = Math.max(this.pausedUntil, until);
    this.schedule();
  }

  /** How long a new waiter would wait, if none ahead of it left. */
  waitMs(time: number, cost: number): number {
    const { limit } = this;
    const last = Math.max(0, this.queuedCost + cost - 1);
    const firstRoundMs = Math.max(this.freeAt(time, (last % limit) + 1), this.pausedUntil) - time;
    return Math.max(0, firstRoundMs) + Math.floor(last / limit) * this.settings.interval;
  }

  /**
   * The cost by which a call is judged when others wait. Small calls would otherwise keep the queue
   * just short enough for themselves, and always too long for a large one.
   */
  barFor(time: number, cost: number): number {
    const { refused } = this;
    return time < refused.until && cost < refused.cost ? cost + refused.cost : cost;
  }

  noteRefusal(time: number, cost: number): void {
    const { interval, maxWait } = this.settings;
    if (cost >= this.barFor(time, cost)) this.refused = { cost, until: time + interval + maxWait };
  }

  /** A call as large has had its turn, so the small ones need leave no more room. */
  noteAdmission(cost: number): void {
    if (cost >= this.refused.cost) this.refused.until = 0;
  }

  /** Returns the function that leaves the queue. One who leaves has used nothing. */
  enqueue(cost: number, admit: Waiter['admit']): () => void {
    const place = this.waiters.push({ cost, admit });
    this.queuedCost += cost;
    this.noteAdmission(cost);
    if (this.waiters.size === 1) this.schedule();
    return () => {
      if (!place.listed) return;
      const wasFirst = !place.previous;
      this.waiters.remove(place);
      this.queuedCost -= cost;
      if (wasFirst) this.schedule();
    };
  }

  usedAt(time: number): number {
    return this.log.sumSince(time - this.settings.interval) + this.held;
  }

  /** A limit that was lowered below a waiter's cost lets it have the whole interval. */
  private hasRoom(time: number, cost: number): boolean {
    return time >= this.pausedUntil && this.usedAt(time) + Math.min(cost, this.limit) <= this.limit;
  }

  /** When enough turns will have left the window for `cost`. */
  private freeAt(time: number, cost: number): number {
    const excess = this.usedAt(time) + cost - this.limit;
    return excess > 0 ? (this.log.startOfUnit(excess) ?? time) + this.settings.interval : time;
  }

  private admitWaiters(): void {
    const time = now();
    for (
      let { first } = this.waiters;
      first && this.hasRoom(time, first.cost);
      first = this.waiters.first
    ) {
      this.waiters.shift();
      this.queuedCost -= first.cost;
      first.admit(this.log.add(time, first.cost));
    }
    this.schedule();
  }

  private schedule(): void {
    clearTimeout(this.timer);
    const cost = Math.min(this.waiters.first?.cost ?? NaN, this.limit);
    if (!(this.held + cost <= this.limit)) return;
    const time = now();
    const dueAt = Math.max(this.freeAt(time, cost), this.pausedUntil);
    this.timer = backgroundTimer(Math.ceil(dueAt - time), () => {
      this.admitWaiters();
    }).ref();
  }
}
