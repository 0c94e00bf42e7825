import { backgroundTimer } from '../core/index.js';

/** A stall of this process, as at boot, uses up one step of a wait and does not pass for an outage. */
const WAIT_STEPS = 5;

/** Requests that went out together. They wait as long as some of them keep being answered. */
class Burst {
  /** Until its first answer or step, so that steady traffic cannot keep a slow server's wait going. */
  isOpen = true;
  private readonly waiting = new Set<(error: Error) => void>();
  private timer?: NodeJS.Timeout;

  constructor(private readonly timeoutMs: number) {
    this.wait(WAIT_STEPS);
  }

  add<T>(answer: Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      this.waiting.add(reject);
      void answer.then(resolve, reject).then(() => {
        if (this.waiting.delete(reject)) this.answered();
      });
    });
  }

  private answered(): void {
    this.isOpen = false;
    clearTimeout(this.timer);
    if (this.waiting.size > 0) this.wait(WAIT_STEPS);
  }

  private wait(steps: number): void {
    this.timer = backgroundTimer(this.timeoutMs / WAIT_STEPS, () => {
      this.isOpen = false;
      if (steps > 1) this.wait(steps - 1);
      else this.giveUp();
    });
  }

  private giveUp(): void {
    const error = new Error(`no answer in ${this.timeoutMs} ms`);
    for (const reject of this.waiting) reject(error);
    this.waiting.clear();
  }
}

/**
 * Tells a silent server from one that is working through a burst. A timeout for each request would
 * give up the fleet's limits just when the most calls come.
 */
export class AnswerWatch {
  private burst?: Burst;

  constructor(private readonly timeoutMs: number) {}

  inTime<T>(answer: Promise<T>): Promise<T> {
    if (!this.burst?.isOpen) this.burst = new Burst(this.timeoutMs);
    return this.burst.add(answer);
  }
}
