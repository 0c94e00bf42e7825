/** By nearest rank. A request that failed never got its answer, so it counts as `Infinity`. */
export function percentile(requests, rank) {
  const sorted = requests.map(({ good, ms }) => (good ? ms : Infinity)).sort((a, b) => a - b);
  return sorted[Math.ceil((sorted.length * rank) / 100) - 1];
}

export function percentGood(requests) {
  return (100 * requests.filter(({ good }) => good).length) / requests.length;
}

/** Good answers a second, of those that arrived between two times. */
export function goodput(requests, fromMs, toMs) {
  const answers = requests.filter(
    ({ good, at, ms }) => good && at + ms >= fromMs && at + ms < toMs,
  );
  return answers.length / ((toMs - fromMs) / 1000);
}

/**
 * How long after `fromMs` the first good request was due that began a second in which `percent`
 * were good. `Infinity` if there was no such second.
 */
export function recoveryMs(requests, fromMs, percent) {
  const lastStart = requests.at(-1).at - 1000;
  const beginsGoodSecond = ({ at: start, good }) =>
    good &&
    start >= fromMs &&
    start <= lastStart &&
    percentGood(requests.filter(({ at }) => at >= start && at < start + 1000)) >= percent;
  return (requests.find(beginsGoodSecond)?.at ?? Infinity) - fromMs;
}
