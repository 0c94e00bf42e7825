import { LinkedList } from '../support/collections/linked-list.js';

const MAX_WAITING = 10_000;

/** Keeps transactions from taking every connection, as claims and renewals need one too. */
export class TransactionSlots {
  private readonly waiting = new LinkedList<() => void>();

  constructor(private free: number) {}

  async take(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (this.free > 0) {
      this.free--;
      return;
    }
    if (this.waiting.size >= MAX_WAITING) {
      throw new Error(`${MAX_WAITING} calls are already waiting for a transaction`);
    }
    await new Promise<void>((resolve, reject) => {
      const leave = (): void => {
        this.waiting.remove(place);
        reject(signal.reason as Error);
      };
      const place = this.waiting.push(() => {
        signal.removeEventListener('abort', leave);
        resolve();
      });
      signal.addEventListener('abort', leave, { once: true });
    });
  }

  give(): void {
    const next = this.waiting.shift();
    if (next) next();
    else this.free++;
  }
}
