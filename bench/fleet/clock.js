import { setTimeout as sleep } from 'node:timers/promises';

const PATIENCE_MS = 40_000;

/** Milliseconds on the machine's monotonic clock, which reads the same in every process. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

/** Sets this process's wall clock wrong. */
export function skewWallClock(ms) {
  const RealDate = Date;
  globalThis.Date = class extends RealDate {
    static now = () => RealDate.now() + ms;

    constructor(...args) {
      super(...(args.length > 0 ? args : [RealDate.now() + ms]));
    }
  };
}

export async function until(what, condition) {
  const giveUpAt = now() + PATIENCE_MS;
  while (!(await condition())) {
    if (now() > giveUpAt) throw new Error(`Waited ${PATIENCE_MS / 1000} s in vain until ${what}`);
    await sleep(50);
  }
}
