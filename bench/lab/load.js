import http from 'node:http';
import { createHistogram } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { get } from './get.js';

const lateness = createHistogram();

/** Also gives the p99 of how late requests were sent, if any were: a busy machine shows there. */
export async function watchLag(experiment) {
  lateness.reset();
  const result = await experiment();
  return { result, lagMs: lateness.count > 0 ? lateness.percentile(99) : undefined };
}

/** Evenly spaced send times, in milliseconds, for steps of `{ rate, seconds }`. */
export function schedule(...steps) {
  let start = 0;
  return steps.flatMap(({ rate, seconds }) => {
    const from = start;
    start += seconds * 1000;
    return Array.from({ length: Math.round(rate * seconds) }, (_, i) => from + (i * 1000) / rate);
  });
}

/** Calls `act` at each time, never early, and without waiting for the calls before it. */
export async function atTimes(times, act) {
  const start = performance.now();
  const elapsed = () => performance.now() - start;
  const results = [];
  for (const [index, at] of times.entries()) {
    while (elapsed() < at) await sleep(at - elapsed());
    results.push(act({ at, index, elapsed }));
  }
  return Promise.all(results);
}

/**
 * Open-loop load: a slow service gets no relief. Latency runs from when a request was due, so
 * waiting for a connection, or for this process, counts. A client leaves after `patienceMs`.
 */
export async function drive(url, times, { patienceMs, maxSockets, pathOf = () => '/' }) {
  const agent = new http.Agent({ keepAlive: true, maxSockets });
  const request = ({ at, index, elapsed }) =>
    new Promise((resolve) => {
      lateness.record(Math.max(1, Math.round(elapsed() - at)));
      const path = pathOf(index);
      const leave = new AbortController();
      const finish = (answered) => {
        clearTimeout(timer);
        const ms = elapsed() - at;
        resolve({ at, ms, path, good: answered && ms <= patienceMs });
      };
      const giveUp = () => {
        finish(false);
        leave.abort();
      };
      const timer = setTimeout(giveUp, Math.max(0, at + patienceMs - elapsed()));
      get(url + path, { agent, signal: leave.signal }).then(
        () => finish(true),
        () => finish(false),
      );
    });
  try {
    return await atTimes(times, request);
  } finally {
    agent.destroy();
  }
}
