import * as cockatiel from 'cockatiel';
import {
  BACKOFFS,
  CAP,
  CLIENTS,
  meanCalls,
  ourRetry,
  TOLERANCE_PERCENT,
} from '../backoff-model.js';

const GENERATORS = {
  none: cockatiel.noJitterGenerator,
  equal: cockatiel.halfJitterGenerator,
  full: cockatiel.fullJitterGenerator,
  decorrelated: cockatiel.decorrelatedJitterGenerator,
};

function cockatielRetry({ delay, jitter }) {
  const options = { initialDelay: delay, maxDelay: CAP, generator: GENERATORS[jitter] };
  return cockatiel.retry(cockatiel.handleAll, {
    backoff: new cockatiel.ExponentialBackoff(options),
  });
}

export async function backoff({ scale, progress }) {
  const trials = Math.ceil(10 * scale);
  const rows = [];
  for (const kind of BACKOFFS) {
    progress(kind.name);
    const theirs = await meanCalls(cockatielRetry(kind), trials);
    const ours = await meanCalls(ourRetry(kind), trials);
    const offPercent = 100 * Math.abs(ours / kind.published - 1);
    rows.push({
      group: kind.name,
      label: `Calls, ${kind.name}`,
      values: [kind.published, theirs, ours],
      margin: (kind.published * TOLERANCE_PERCENT) / 100,
      target: {
        text: `within ${TOLERANCE_PERCENT}% of Brooker's`,
        met: offPercent <= TOLERANCE_PERCENT,
      },
    });
  }

  const baseline = "Brooker's simulator";
  return {
    setup: `${CLIENTS} clients contend for one row. Mean of ${trials} seeded trials, on fake time.`,
    baseline,
    rows,
    chart: {
      title: 'Work done under contention, by backoff',
      x: `Calls until all ${CLIENTS} clients have written`,
      baseline,
      groups: rows.map(({ group, values }) => ({ label: group, values })),
    },
  };
}
