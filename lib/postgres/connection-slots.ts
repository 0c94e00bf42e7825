import { now } from '../core/clock.js';
import { NotSentError } from '../policies/idempotency/idempotency-store.js';
import { LinkedList } from '../support/collections/linked-list.js';

const MAX_WAITING = 100_000;

interface Waiter {
  readonly deadline: number;
  readonly admit: () => void;
  readonly refuse: (error: Error) => void;
}

/** A queue for the pool's connections that, unlike the pool's own, a caller can leave. */
export class ConnectionSlots {
  private readonly waiting = new LinkedList<Waiter>();

  constructor(private free: number) {}

  /** Runs `work` in a slot, unless `signal` aborts or `timeoutMs` passes before there is one. */
  async use<T>(work: () => Promise<T>, signal?: AbortSignal, timeoutMs = Infinity): Promise<T> {
    signal?.throwIfAborted();
    if (this.free > 0) this.free--;
    else await this.wait(signal, now() + timeoutMs);
    try {
      return await work();
    } finally {
      this.dropOverdue();
      const next = this.waiting.shift();
      if (next) next.admit();
      else this.free++;
    }
  }

  private wait(signal: AbortSignal | undefined, deadline: number): Promise<void> {
    this.dropOverdue();
    if (this.waiting.size >= MAX_WAITING) {
      throw new NotSentError(`${MAX_WAITING} calls are already waiting for a connection`);
    }
    return new Promise((resolve, refuse) => {
      const leave = (): void => {
        this.waiting.remove(place);
        refuse(signal?.reason as Error);
      };
      const admit = (): void => {
        signal?.removeEventListener('abort', leave);
        resolve();
      };
      const place = this.waiting.push({ deadline, admit, refuse });
      signal?.addEventListener('abort', leave, { once: true });
    });
  }

  /** Their callers have timers of their own, and have been answered. */
  private dropOverdue(): void {
    let error: Error | undefined;
    while (this.waiting.first && this.waiting.first.deadline <= now()) {
      this.waiting.shift()?.refuse((error ??= new NotSentError('no connection was free in time')));
    }
  }
}
