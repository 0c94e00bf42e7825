import { describeLimits, STANDARD } from '../limits.js';
import { atTimes, drive, schedule } from '../load.js';
import { goodput, percentGood, recoveryMs } from '../measures.js';
import { CONTENDERS, everyContender, sideBySide } from '../rig.js';

const BACKEND = { slots: 10, latencyMs: 100 };
const CAPACITY = (BACKEND.slots * 1000) / BACKEND.latencyMs;
const RATE = 0.8 * CAPACITY;
const PATIENCE_MS = 1000;
const RECOVERED_PERCENT = 95;

export async function outage({ scale }) {
  const [start, end, seconds] = [3, 8, 30].map((second) => second * scale);

  const results = await sideBySide(
    everyContender({ limits: STANDARD, backend: BACKEND }),
    async ({ url, backend }) => {
      const [requests] = await Promise.all([
        drive(url, schedule({ rate: RATE, seconds }), { patienceMs: PATIENCE_MS }),
        atTimes([start * 1000, end * 1000], ({ index }) => backend.ask({ frozen: index === 0 })),
      ]);
      return requests;
    },
  );

  const halfSeconds = schedule({ rate: 2, seconds });
  return {
    setup:
      `${RATE} requests a second for ${seconds} s, on a dependency that can serve ${CAPACITY} and ` +
      `freezes for ${end - start} s. Clients wait ${PATIENCE_MS / 1000} s. Goodput is back with ` +
      `the first second in which ${RECOVERED_PERCENT}% of requests succeed. ` +
      `Both libraries: ${describeLimits(STANDARD)}.`,
    rows: [
      {
        label: 'Time until goodput is back',
        unit: 's',
        digits: 1,
        values: results.map((all) => recoveryMs(all, end * 1000, RECOVERED_PERCENT) / 1000),
        never: `over ${seconds - end - 1} s`,
        // Where in its open period a breaker is when the outage ends is luck.
        margin: STANDARD.breaker.open / 1000,
      },
      {
        label: 'Requests answered, whole run',
        unit: '%',
        values: results.map(percentGood),
        higherIsBetter: true,
        margin: (100 * STANDARD.breaker.open) / 1000 / seconds,
      },
    ],
    chart: {
      title: 'Goodput around an outage',
      x: 'Time (s)',
      y: 'Good answers a second',
      band: { from: start, to: end, label: 'outage' },
      lines: results.map((requests, i) => ({
        contender: CONTENDERS[i],
        points: halfSeconds.map((at) => [(at + 500) / 1000, goodput(requests, at, at + 500)]),
      })),
    },
  };
}
