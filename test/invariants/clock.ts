import { AsyncResource } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';

/** It runs on from one clock to the next, as the library may remember an earlier reading. */
let time = 0;
const fakePerformance = { now: () => time };

class Timer {
  keepsAlive = true;

  constructor(
    readonly dueAt: number,
    readonly fire: () => void,
    readonly isLibrarys: boolean,
  ) {}

  ref() {
    return Object.assign(this, { keepsAlive: true });
  }

  unref() {
    return Object.assign(this, { keepsAlive: false });
  }

  hasRef() {
    return this.keepsAlive;
  }
}

/**
 * Fake time that behaves as Node's does, where Jest's does not: a timer keeps its async context,
 * waits whole milliseconds, and can be asked whether it holds the process open.
 */
export class Clock {
  private readonly timers = new Set<Timer>();
  private readonly real = { setTimeout, clearTimeout, performance };

  /** Unless the clock is `announced` as fake, the library shares timers as in production. */
  constructor(announced: boolean) {
    const start = (run, ms, ...args) => this.add(ms, () => run(...args), true);
    Object.assign(globalThis, {
      setTimeout: announced ? Object.assign(start, { clock: this }) : start,
      clearTimeout: (timer) => this.timers.delete(timer),
      performance: fakePerformance,
    });
  }

  get now() {
    return time;
  }

  get libraryTimers() {
    return [...this.timers].filter((timer) => timer.isLibrarys);
  }

  /** A timer of the test's own. Returns the function that stops it. */
  after(ms: number, run: () => void) {
    const timer = this.add(ms, run, false);
    return () => void this.timers.delete(timer);
  }

  sleep(ms: number) {
    return new Promise<void>((resolve) => (ms === 0 ? resolve() : this.after(ms, resolve)));
  }

  /** Calls `atRest` at each instant at which something happened, once nothing more is due then. */
  async advance(ms: number, atRest: () => unknown) {
    const end = time + ms;
    for (;;) {
      await nextTurn();
      const next = this.earliest();
      if (next?.dueAt !== time) await atRest();
      if (!next || next.dueAt > end) break;
      time = next.dueAt;
      if (this.timers.delete(next)) next.fire();
    }
    time = end;
    await atRest();
  }

  uninstall() {
    Object.assign(globalThis, this.real);
  }

  private add(ms: number, run: () => void, isLibrarys: boolean) {
    const wait = ms >= 1 && ms < 2 ** 31 ? Math.trunc(ms) : 1;
    const timer = new Timer(time + wait, AsyncResource.bind(run), isLibrarys);
    this.timers.add(timer);
    return timer;
  }

  private earliest() {
    let first: Timer | undefined;
    for (const timer of this.timers) if (!first || timer.dueAt < first.dueAt) first = timer;
    return first;
  }
}
