import { detach } from '../context/index.js';
import { backgroundTimer } from '../core/index.js';

/**
 * Runs one exchange at a time, so that requests keep their order and a burst shares a round trip.
 * An exchange resolves with the time until the next, or with nothing if none is due.
 */
export class SyncLoop {
  private isDue = false;
  private isRunning = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly exchange: () => Promise<number | undefined>) {}

  /** Starts an exchange now, or as soon as the one under way has ended. */
  readonly hurry = (): void => {
    this.isDue = true;
    if (this.isRunning) return;
    this.isRunning = true;
    this.pause();
    detach(() => void Promise.resolve().then(() => this.run()));
  };

  /** Drops the exchange that was planned. */
  pause(): void {
    clearTimeout(this.timer);
  }

  private async run(): Promise<void> {
    let nextInMs: number | undefined;
    while (this.isDue) {
      this.isDue = false;
      nextInMs = await this.exchange();
    }
    this.isRunning = false;
    if (nextInMs !== undefined) this.timer = backgroundTimer(Math.max(0, nextInMs), this.hurry);
  }
}
