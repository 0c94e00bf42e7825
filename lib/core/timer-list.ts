import { backgroundTimer, now } from './clock.js';
import { LinkedList, type ListNode } from './linked-list.js';

interface Entry {
  readonly dueAt: number;
  readonly fire: () => void;
}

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

  start(startedAt: number, fire: () => void): TimerHandle {
    // Tests swap and clear fake timers between calls, which would strand a shared one.
    if ('clock' in setTimeout) return setTimeout(fire, this.durationMs);

    const node = this.entries.push({ dueAt: startedAt + this.durationMs, fire });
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

  private arm(ms: number): void {
    this.timer = backgroundTimer(ms, () => {
      this.fireDue();
    });
    if (this.keepsProcessAlive) this.timer.ref();
  }

  private fireDue(): void {
    const time = now();
    while (this.entries.first && this.entries.first.dueAt <= time) this.entries.shift()?.fire();
    this.timer = undefined;
    if (this.entries.first) this.arm(Math.max(1, Math.ceil(this.entries.first.dueAt - now())));
  }
}
