import { backgroundTimer } from '../../core/index.js';
import { ignore } from '../../util/objects.js';

/** What the promise gives, or nothing if that takes longer than `ms`. */
export async function withinMs<T>(ms: number, promise: PromiseLike<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<undefined>((resolve) => (timer = setTimeout(resolve, ms, undefined)));
  try {
    return await Promise.race([promise, late]);
  } finally {
    clearTimeout(timer);
  }
}

/** Runs a task again and again, with a pause between runs. Its failures are ignored. */
export class Repeater {
  isStopped = false;
  private timer: NodeJS.Timeout | undefined;
  private running: Promise<unknown> | undefined;

  constructor(
    private readonly pauseMs: number,
    private readonly task: () => Promise<unknown>,
  ) {}

  run(): void {
    this.running = this.task()
      .catch(ignore)
      .then(() => {
        this.running = undefined;
        this.schedule();
      });
  }

  schedule(): void {
    if (!this.isStopped) this.timer = backgroundTimer(this.pauseMs, this.run.bind(this));
  }

  /** Resolves when the run in progress has ended, or after one pause at most. */
  async stop(): Promise<void> {
    this.isStopped = true;
    clearTimeout(this.timer);
    if (this.running) await withinMs(this.pauseMs, this.running);
  }
}
