import { setImmediate } from 'node:timers';
import type { PriorityLevel } from '../context/shared-keys.js';
import { backgroundTimer, now } from '../core/clock.js';
import { LinkedList } from '../support/collections/linked-list.js';
import { Backlog } from '../support/stats/backlog.js';
import { Pace } from './pace.js';

/** A request that has arrived, and has not begun. */
export interface Arrival {
  readonly at: number;
  /** Whether its client has left. */
  readonly isGone: boolean;
  admit(): void;
  refuse(): void;
}

/** How long one turn of the loop may spend on new requests, before it looks at its sockets again. */
const TURN_MS = 8;
/** Node accepts one connection in each turn, so while they keep coming they get this much time first. */
const INTAKE_MS = 25;
const WINDOW_MS = 125;
/** Code that has yet to be compiled is slow, and that passes. */
const WARM_UP_MS = 2000;
/** A window that is this late, and not for its requests' work, was a pause. */
const PAUSE_MS = 300;
const MAX_WAITING = 50_000;
/** Past this wait the newest go first, since their clients are the ones that will still be there. */
const STALE_MS = 200;
/** While shedding: the work that may be ahead of a request, and its longest wait. */
const ROOM_MS: Record<PriorityLevel, number> = { critical: 500, normal: 80, low: 40 };
const LONGEST_WAIT_MS: Record<PriorityLevel, number> = { critical: 1000, normal: 400, low: 400 };
const CALM_MS = 1000;
const ORDER = ['critical', 'normal', 'low'] as const;

/**
 * Keeps the event loop's turns short by letting requests in a few at a time. So the backlog is here,
 * where it can be ordered and refused, and not in the kernel's buffers.
 */
export class AdmissionQueue {
  readonly pace = new Pace();
  isShedding = false;
  private readonly queues = {
    critical: new LinkedList<Arrival>(),
    normal: new LinkedList<Arrival>(),
    low: new LinkedList<Arrival>(),
  };
  private readonly backlog = new Backlog(2, WINDOW_MS);
  /** Until then, a backlog comes of starting up or of a pause, and says nothing of the load. */
  private excusedUntil: number | undefined;
  private refusedAt = 0;
  private turnBeganAt: number | undefined;
  private servedAt = 0;
  private hasNewConnection = false;
  private isScheduled = false;
  private isWatching = false;
  private hadRequest = false;
  private wasLate = false;

  constructor(private readonly onChange: (isShedding: boolean) => void) {}

  get size(): number {
    const { critical, normal, low } = this.queues;
    return critical.size + normal.size + low.size;
  }

  readonly noteConnection = (): void => {
    this.hasNewConnection = true;
  };

  /** Whether a request may begin at once, as every one does while the loop keeps up. */
  tryEnter(time: number): boolean {
    this.excusedUntil ??= time + WARM_UP_MS;
    this.hadRequest = true;
    if (!this.isWatching) this.watch(time);
    this.schedule();
    this.turnBeganAt ??= time;
    const isCrowded = this.size > 0 || this.isShedding || time - this.turnBeganAt >= TURN_MS;
    return !isCrowded && this.pace.tryTake(time);
  }

  add(arrival: Arrival, priority: PriorityLevel): void {
    const { queues } = this;
    let ahead = 0;
    for (const level of ORDER.slice(0, ORDER.indexOf(priority) + 1)) ahead += queues[level].size;
    const room = this.isShedding
      ? Math.max(2, this.pace.capacity * ROOM_MS[priority])
      : MAX_WAITING;
    if (ahead >= room) {
      this.refuse(arrival);
      return;
    }
    queues[priority].push(arrival);
    this.backlog.join();
  }

  refuseAll(): void {
    for (let arrival = this.next(0); arrival; arrival = this.next(0)) this.refuse(arrival);
  }

  private refuse(arrival: Arrival): void {
    this.refusedAt = now();
    arrival.refuse();
  }

  private schedule(): void {
    if (this.isScheduled) return;
    this.isScheduled = true;
    setImmediate(this.endTurn);
  }

  private readonly endTurn = (): void => {
    const time = now();
    const isTakingIn = this.hasNewConnection && time - this.servedAt < INTAKE_MS;
    this.turnBeganAt = undefined;
    this.pace.endTurn();
    this.hasNewConnection = false;
    if (this.size > 0 && isTakingIn) setImmediate(this.endTurn);
    else void this.serve(time);
  };

  private async serve(beganAt: number): Promise<void> {
    let isPaced = false;
    for (let time = beganAt; this.size > 0 && time - beganAt < TURN_MS; time = now()) {
      if ((isPaced = !this.pace.tryTake(time))) break;
      this.next(time)?.admit();
      // A handler runs a few promises later, and its time must count.
      await new Promise((resolve) => {
        queueMicrotask(() => {
          process.nextTick(resolve, undefined);
        });
      });
    }
    this.servedAt = now();
    this.isScheduled = this.size > 0;
    if (!this.isScheduled) this.backlog.reset();
    else if (isPaced && this.pace.isLimited) backgroundTimer(1, this.endTurn);
    else setImmediate(this.endTurn);
  }

  private next(time: number): Arrival | undefined {
    for (const level of ORDER) {
      const queue = this.queues[level];
      for (let { first } = queue; first; { first } = queue) {
        const arrival = first.isGone || time - first.at < STALE_MS ? queue.shift() : queue.pop();
        if (arrival?.isGone !== false) continue;
        this.backlog.serve();
        return arrival;
      }
    }
    return undefined;
  }

  private watch(time: number): void {
    this.isWatching = true;
    backgroundTimer(WINDOW_MS, () => {
      const end = now();
      const lagMs = end - time - WINDOW_MS;
      if (lagMs > PAUSE_MS && !this.wasLate && !this.pace.explains(lagMs)) {
        this.excusedUntil = Math.max(this.excusedUntil ?? 0, end + lagMs / 2 + WINDOW_MS * 4);
      }
      this.wasLate = lagMs > PAUSE_MS;
      this.pace.update(lagMs, this.size > 0);
      this.review(end);
      this.isWatching = this.hadRequest || this.size > 0 || this.isShedding;
      this.hadRequest = false;
      if (this.isWatching) this.watch(end);
    });
  }

  private review(time: number): void {
    const { backlog, isShedding } = this;
    if (this.size > 0) backlog.tick();
    const isExcused = time < (this.excusedUntil ?? 0);
    this.isShedding = isShedding
      ? time - this.refusedAt < CALM_MS
      : !isExcused && backlog.isOverwhelmed;
    if (this.isShedding !== isShedding) {
      backlog.reset();
      this.refusedAt = time;
      this.onChange(this.isShedding);
    }
    for (const level of this.isShedding ? ORDER : []) {
      const queue = this.queues[level];
      for (
        let { first } = queue;
        first && time - first.at > LONGEST_WAIT_MS[level];
        { first } = queue
      ) {
        queue.shift();
        this.refuse(first);
      }
    }
  }
}
