import { performance as realPerformance } from 'node:perf_hooks';
import { backgroundTimer, hasFakeTimers, now } from '../../core/index.js';

const BEAT_MS = 50;
/** A beat that comes this late shows that the event loop was blocked. */
const STALL_MS = 100;
/** The watch ends this long after the last call that asked for it, so that an idle process sleeps. */
const WATCH_MS = 60_000;
const MAX_STALLS = 100;
/** A smaller share of a call's time does not change what is thought of its dependency. */
const TOLERATED_SHARE = 0.1;

const stalls: { from: number; to: number }[] = [];
let nextBeatAt = Infinity;
let wantedUntil = 0;
let isWanted = false;

function isTimeFaked(): boolean {
  return hasFakeTimers() || !Object.is(performance, realPerformance);
}

function beat(): void {
  const time = now();
  const dueAt = nextBeatAt;
  nextBeatAt = Infinity;
  if (isTimeFaked()) return;
  if (time - dueAt >= STALL_MS && stalls.push({ from: dueAt, to: time }) > MAX_STALLS)
    stalls.shift();
  if (isWanted) wantedUntil = time + WATCH_MS;
  isWanted = false;
  if (time < wantedUntil) schedule(time);
}

function schedule(time: number): void {
  nextBeatAt = time + BEAT_MS;
  backgroundTimer(BEAT_MS, beat);
}

/** Looks out for stalls of our own event loop from now on. */
export function watchForStalls(time: number): void {
  isWanted = true;
  if (nextBeatAt === Infinity && !isTimeFaked()) schedule(time);
}

/** How much of this stretch, which ends about now, the event loop was blocked. */
export function stalledMs(from: number, to: number): number {
  let total = to - nextBeatAt >= STALL_MS ? to - Math.max(from, nextBeatAt) : 0;
  for (let index = stalls.length - 1, stall; (stall = stalls[index]) && stall.to > from; index--) {
    total += Math.max(0, Math.min(to, stall.to) - Math.max(from, stall.from));
  }
  return total > 0 && !isTimeFaked() ? total : 0;
}

/** Whether a call's duration says more of this process than of its dependency. */
export function wasStalled(from: number, to: number): boolean {
  return stalledMs(from, to) > (to - from) * TOLERATED_SHARE;
}
