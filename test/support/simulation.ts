import { jest } from '@jest/globals';
import { seededRandom } from './async.js';

/** Fake time for long simulations: a heap of timers, and no real turn of the loop between them. */
export class Simulation {
  time = 0;
  readonly random: () => number;
  private readonly heap: { at: number; run?: () => void }[] = [];

  constructor(seed: number) {
    this.random = seededRandom(seed);
    jest.useFakeTimers();
    const schedule = (run, ms = 0, ...args) => this.after(ms, () => run(...args));
    Object.assign(globalThis, {
      setTimeout: Object.assign(schedule, { clock: this }),
      clearTimeout: (timer) => timer && (timer.run = undefined),
    });
    performance.now = () => this.time;
  }

  exponential(mean: number) {
    return -mean * Math.log(1 - this.random());
  }

  after(ms: number, run: () => void) {
    const { heap } = this;
    const timer = { at: this.time + ms, run, ref: () => timer, unref: () => timer };
    let index = heap.length;
    for (let parent; index > 0 && heap[(parent = (index - 1) >> 1)].at > timer.at; index = parent) {
      heap[index] = heap[parent];
    }
    return (heap[index] = timer);
  }

  /** Calls `arrive` at random moments, `perSecond()` a second on average. */
  poisson(perSecond: () => number, arrive: () => void) {
    this.after(this.exponential(1000 / perSecond()), () => {
      arrive();
      this.poisson(perSecond, arrive);
    });
  }

  /** Time passes, and no timer fires until the next `run`. */
  stall(ms: number) {
    this.time += ms;
  }

  async run(ms: number) {
    const end = this.time + ms;
    while (this.heap[0]?.at <= end) {
      const { at, run } = this.takeFirst();
      if (!run) continue;
      this.time = Math.max(this.time, at);
      run();
      for (let hop = 0; hop < 12; hop++) await undefined;
    }
    this.time = end;
  }

  private takeFirst() {
    const { heap } = this;
    const [first] = heap;
    const last = heap.pop()!;
    let index = 0;
    for (let child = 1; child < heap.length; index = child, child = 2 * index + 1) {
      if (heap[child + 1]?.at < heap[child].at) child++;
      if (heap[child].at >= last.at) break;
      heap[index] = heap[child];
    }
    if (heap.length > 0) heap[index] = last;
    return first;
  }
}

/** A dependency with a number of workers and an endless queue. It finishes abandoned work too. */
export class Workers {
  private busy = 0;
  private readonly queue: (() => void)[] = [];

  constructor(
    private readonly simulation: Simulation,
    public count: number,
    public serviceMs: () => number,
  ) {}

  readonly call = () =>
    new Promise<void>((resolve) => {
      this.queue.push(resolve);
      this.serve();
    });

  private serve() {
    while (this.busy < this.count && this.queue.length > 0) {
      const answer = this.queue.shift()!;
      this.busy++;
      this.simulation.after(this.serviceMs(), () => {
        this.busy--;
        answer();
        this.serve();
      });
    }
  }
}
