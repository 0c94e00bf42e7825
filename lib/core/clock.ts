import { AsyncResource } from 'node:async_hooks';

/** Node fires a longer timer after 1 ms. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Monotonic milliseconds. The global is read each time, so that fake timers apply. */
export function now(): number {
  return performance.now();
}

/** Whether a test has replaced the timers, as Jest, Vitest and Sinon do. */
export function hasFakeTimers(): boolean {
  return 'clock' in setTimeout;
}

const noCaller = new AsyncResource('nestjs-ballast');

/** A timer that belongs to no caller: it keeps neither the process nor an async context alive. */
export function backgroundTimer(ms: number, callback: () => void): NodeJS.Timeout {
  const delay = Math.max(0, Math.min(ms, MAX_TIMER_MS));
  return noCaller.runInAsyncScope(() => setTimeout(callback, delay)).unref();
}
