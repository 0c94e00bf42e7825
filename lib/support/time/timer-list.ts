import { setImmediate } from 'node:timers';
import { backgroundTimer, hasFakeTimers, now } from '../../core/index.js';

/** A timer, and its own place in its list. */
export interface TimerHandle {
  readonly startedAt: number;
  readonly fire: (subject: never) => void;
  readonly subject: unknown;
  previous: TimerHandle | undefined;
  next: TimerHandle | undefined;
  /** Stands in for its place in the list while a test has replaced the timers. */
  readonly fake: NodeJS.Timeout | undefined;
}

/** A timer that is this late may have answers waiting behind it, which a stall kept us from reading. */
const LATE_MS = 10;
const MAX_GRACE_MS = 50;

/**
 * Any number of timers of one duration on one real timer. Equal durations fall due in the order
 * they were started, so starting and stopping one is a queue operation.
 */
export class TimerList {
  private first: TimerHandle | undefined;
  private last: TimerHandle | undefined;
  private isReleasing = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly durationMs: number,
    private readonly keepsProcessAlive = true,
  ) {}

  /** `fire` is given `subject`, so that a caller in a hurry need not make a closure. */
  start<T>(startedAt: number, fire: (subject: T) => void, subject?: T): TimerHandle {
    // Tests swap and clear fake timers between calls, which would strand a shared one.
    const fake = hasFakeTimers() ? setTimeout(fire, this.durationMs, subject as T) : undefined;
    const last = fake === undefined ? this.last : undefined;
    const entry: TimerHandle = { startedAt, fire, subject, previous: last, next: undefined, fake };
    if (fake !== undefined) return entry;
    this.last = entry;
    if (last !== undefined) last.next = entry;
    else this.first = entry;
    if (this.timer === undefined) this.arm(this.durationMs);
    else if (last === undefined && !this.isReleasing && this.keepsProcessAlive) this.timer.ref();
    return entry;
  }

  stop(handle: TimerHandle): void {
    if (handle.fake !== undefined) {
      clearTimeout(handle.fake);
      return;
    }
    this.remove(handle);
    if (this.first !== undefined || this.isReleasing || !this.keepsProcessAlive) return;
    // Once for each turn of the loop, since to tell the event loop takes longer than a policy does.
    this.isReleasing = true;
    setImmediate(this.release);
  }

  private readonly release = (): void => {
    this.isReleasing = false;
    if (this.first) this.timer?.ref();
    else this.timer?.unref();
  };

  private get firstDueAt(): number {
    return (this.first?.startedAt ?? Infinity) + this.durationMs;
  }

  private remove(entry: TimerHandle): void {
    const { previous, next } = entry;
    if (previous === undefined && this.first !== entry) return;
    if (previous !== undefined) previous.next = next;
    else this.first = next;
    if (next !== undefined) next.previous = previous;
    else this.last = previous;
    entry.previous = entry.next = undefined;
  }

  private arm(ms: number, isGrace = false): void {
    this.timer = backgroundTimer(ms, () => {
      const lateMs = now() - this.firstDueAt;
      if (isGrace) {
        // Immediates run after I/O, even if other timers used up the grace.
        setImmediate(() => {
          this.fireDue();
        });
      } else if (lateMs > LATE_MS) {
        this.arm(Math.min(lateMs, MAX_GRACE_MS), true);
      } else {
        this.fireDue();
      }
    });
    if (this.keepsProcessAlive) this.timer.ref();
  }

  private fireDue(): void {
    const time = now();
    for (let due = this.first; due && this.firstDueAt <= time; due = this.first) {
      this.remove(due);
      due.fire(due.subject as never);
    }
    this.timer = undefined;
    if (this.first) this.arm(Math.max(1, Math.ceil(this.firstDueAt - now())));
  }
}
