import { setImmediate } from 'node:timers';
import { backgroundTimer, hasFakeTimers, now } from '../../core/index.js';
import { LinkedList, type ListNode } from '../collections/linked-list.js';

interface Entry {
  readonly dueAt: number;
  fire(subject: unknown): void;
  readonly subject: unknown;
}

/** A timer that is this late may have answers waiting behind it, which a stall kept us from reading. */
const LATE_MS = 10;
const MAX_GRACE_MS = 50;

export type TimerHandle = ListNode<Entry> | NodeJS.Timeout;

/**
 * Any number of timers of one duration on one real timer. Equal durations fall due in the order
 * they were started, so starting and stopping one is a queue operation.
 */
export class TimerList {
  private readonly entries = new LinkedList<Entry>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly durationMs: number,
    private readonly keepsProcessAlive = true,
  ) {}

  /** `fire` is given `subject`, so that a caller in a hurry need not make a closure. */
  start<T>(startedAt: number, fire: (subject: T) => void, subject?: T): TimerHandle {
    // Tests swap and clear fake timers between calls, which would strand a shared one.
    if (hasFakeTimers()) return setTimeout(fire, this.durationMs, subject as T);

    const node = this.entries.push({ dueAt: startedAt + this.durationMs, fire, subject });
    if (!this.timer) this.arm(this.durationMs);
    else if (this.entries.size === 1 && this.keepsProcessAlive) this.timer.ref();
    return node;
  }

  stop(handle: TimerHandle): void {
    if (!('listed' in handle)) {
      clearTimeout(handle);
      return;
    }
    this.entries.remove(handle);
    if (this.entries.size === 0) this.timer?.unref();
  }

  private arm(ms: number, isGrace = false): void {
    this.timer = backgroundTimer(ms, () => {
      const lateMs = now() - (this.entries.first?.dueAt ?? Infinity);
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
    for (let due = this.entries.first; due && due.dueAt <= time; due = this.entries.first) {
      this.entries.shift();
      due.fire(due.subject);
    }
    this.timer = undefined;
    if (this.entries.first) this.arm(Math.max(1, Math.ceil(this.entries.first.dueAt - now())));
  }
}
