import type { ResilienceError } from '../classify/errors.js';
import { MAX_TIMER_MS } from '../core/clock.js';
import { LinkedList } from '../support/collections/linked-list.js';

/** For a refusal that does not say when to come back. */
const PAUSE_MS = 250;
/** While nobody is refused, one more is let out this often, beside one for each that has finished. */
const RAMP_MS = 10;
export const MAX_WAITING = 100_000;

/** The messages that one policy has turned away from one handler. Only the first asks it again. */
export class Line {
  readonly waiting = new LinkedList<() => void>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly source: string,
    readonly refusal: ResilienceError,
    private readonly onEmpty: () => void,
  ) {}

  pause(ms: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(this.resume, Math.min(ms, MAX_TIMER_MS));
  }

  readonly resume = (): void => {
    this.waiting.first?.();
    if (this.waiting.size > 0) this.pause(RAMP_MS);
  };

  closeIfEmpty(): void {
    if (this.waiting.size > 0) return;
    clearTimeout(this.timer);
    this.onEmpty();
  }
}

/** Where refused messages wait, so that a backlog neither spins nor floods what has refused it. */
export class WaitingRoom {
  size = 0;
  private readonly lines = new Map<string, Line>();

  /** Calls `admit` when it is this message's turn. The function that it returns leaves the line. */
  join(
    id: string,
    source: string,
    refusal: ResilienceError,
    isReturning: boolean,
    admit: () => void,
  ): () => void {
    const known = this.lines.get(id);
    const line = known ?? new Line(source, refusal, () => this.lines.delete(id));
    this.lines.set(id, line);
    const place = isReturning ? line.waiting.unshift(admit) : line.waiting.push(admit);
    this.size++;
    // New arrivals must not put off the turn of those who are waiting.
    if (!known || isReturning) line.pause(Math.max(RAMP_MS, refusal.retryAfterMs ?? PAUSE_MS));
    return () => {
      this.size--;
      line.waiting.remove(place);
      line.closeIfEmpty();
    };
  }

  /** A message has got through, from the line `id` if it has waited, and has left room for another. */
  passed(source: string, id: string | undefined): void {
    if (id !== undefined) {
      this.lines.get(id)?.resume();
      return;
    }
    for (const line of this.lines.values()) {
      if (line.source === source && line.refusal.code === 'BULKHEAD_FULL') line.waiting.first?.();
    }
  }

  /** For a breaker that lets calls in again, perhaps sooner than it had said. */
  reopened(policy: string): void {
    for (const line of this.lines.values()) {
      if (line.refusal.code === 'CIRCUIT_OPEN' && line.refusal.policy === policy) line.pause(0);
    }
  }
}
