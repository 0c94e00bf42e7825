// Marc Brooker's model of contention, from "Exponential Backoff And Jitter": each client reads a
// row's version, then writes on condition that it has not changed, until it has succeeded once.
import { setImmediate as promisesSettled } from 'node:timers/promises';
import FakeTimers from '@sinonjs/fake-timers';
import { compose, RetryPolicy } from 'nestjs-ballast';
import { seededRandom } from './random.js';

export const CLIENTS = 100;
/** Fake timers drop fractions, so each of the model's milliseconds is this many of theirs. */
export const TICKS = 1000;
export const CAP = 2000 * TICKS;
export const TOLERANCE_PERCENT = 5;

/** `published` is the mean number of writes in 100 trials of Brooker's own simulator. */
export const BACKOFFS = [
  { name: 'no wait', delay: 0, jitter: 'none', published: 2425 },
  { name: 'no jitter', delay: 10 * TICKS, jitter: 'none', published: 1851 },
  { name: 'equal jitter', delay: 10 * TICKS, jitter: 'equal', published: 812 },
  { name: 'full jitter', delay: 10 * TICKS, jitter: 'full', published: 796 },
  { name: 'decorrelated jitter', delay: 5 * TICKS, jitter: 'decorrelated', published: 1002 },
];

/** The model's clients never give up, so there is no budget. */
export function ourRetry({ delay, jitter }) {
  const backoff = { delay, jitter, maxDelay: CAP };
  return compose(new RetryPolicy({ attempts: 10_000, backoff, budget: false }));
}

async function trial(policy, clock) {
  const row = { version: 0, writes: 0 };
  const conflict = Object.assign(new Error('The row has changed'), { code: '40001' });
  const normal = () =>
    Math.sqrt(-2 * Math.log(Math.random())) * Math.cos(2 * Math.PI * Math.random());
  const hop = () => Math.abs(10 + 2 * normal()) * TICKS;
  const after = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

  const update = async () => {
    await after(hop());
    const seen = row.version;
    await after(hop() + hop());
    row.writes++;
    const won = row.version === seen;
    if (won) row.version++;
    await after(hop());
    if (!won) throw conflict;
  };

  const clients = Promise.allSettled(Array.from({ length: CLIENTS }, () => policy.execute(update)));
  await promisesSettled();
  while (clock.countTimers() > 0) {
    clock.next();
    await promisesSettled();
  }
  await clients;
  if (row.version !== CLIENTS) throw new Error(`only ${row.version} clients made their write`);
  return row.writes;
}

/** The mean number of writes. Time and `Math.random` are replaced until it settles. */
export async function meanCalls(policy, trials) {
  const { random } = Math;
  const clock = FakeTimers.install({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  Math.random = seededRandom(1);
  try {
    let calls = 0;
    for (let i = 0; i < trials; i++) calls += await trial(policy, clock);
    return calls / trials;
  } finally {
    Math.random = random;
    clock.uninstall();
  }
}
