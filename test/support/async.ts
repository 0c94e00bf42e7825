import { jest } from '@jest/globals';

export function deferred<T = void>() {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

export const delay = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));

/** Blocks the event loop. */
export const stall = (ms: number) =>
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

export const never = () => new Promise<never>(() => undefined);

/** Moves fake time on, letting promises settle on the way. */
export const advance = (ms = 0) => jest.advanceTimersByTimeAsync(ms);

/** Shows a promise's state without awaiting it, and keeps its rejection from going unhandled. */
export function track<T>(promise: Promise<T>) {
  const seen: { state: 'pending' | 'resolved' | 'rejected'; value?: T; error?: any } = {
    state: 'pending',
  };
  promise.then(
    (value) => Object.assign(seen, { state: 'resolved', value }),
    (error) => Object.assign(seen, { state: 'rejected', error }),
  );
  return seen;
}

/** The error that a promise rejects with. */
export const failure = (promise: Promise<unknown>): Promise<any> =>
  promise.then(
    (value) => {
      throw new Error(`Expected a rejection, got ${String(value)}`);
    },
    (error) => error,
  );

/** Polls on real time. */
export async function until(condition: () => unknown, timeoutMs = 15_000) {
  const giveUpAt = Date.now() + timeoutMs;
  while (!(await condition())) {
    if (Date.now() > giveUpAt) throw new Error(`Never came true: ${String(condition)}`);
    await delay(10);
  }
}

/** A small seeded generator of numbers from 0 up to 1. */
export function seededRandom(seed: number) {
  let state = seed;
  const next = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  next();
  return next;
}
