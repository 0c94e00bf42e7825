import { drive, schedule } from '../load.js';
import { percentile } from '../measures.js';
import { sideBySide } from '../rig.js';

const BACKEND = { latencyMs: 40, spreadMs: 40, slowShare: 0.03, slowMs: 1000 };
const RATE = 60;
const PATIENCE_MS = 2000;
const SLOW_AFTER_MS = 120;
const RANKS = [50, 90, 95, 99];

const timeout = { total: PATIENCE_MS };
const ENTRIES = [
  { contender: 'unprotected' },
  // It has no hedging. The nearest it has is to drop a slow attempt and start another at once.
  {
    contender: 'cockatiel',
    limits: { timeout: { ...timeout, attempt: SLOW_AFTER_MS }, retry: { attempts: 3, delay: 0 } },
  },
  { contender: 'ballast', limits: { timeout, hedge: { delay: SLOW_AFTER_MS } } },
  { contender: 'ballast', limits: { timeout, hedge: {} } },
  { contender: 'bare' },
];

export async function tail({ scale }) {
  const seconds = 20 * scale;
  const [unprotected, cockatiel, fixed, learnt, bare] = await sideBySide(
    ENTRIES.map((entry) => ({ ...entry, backend: BACKEND })),
    async ({ url, backend }) => {
      const before = await backend.ask({});
      const times = schedule({ rate: RATE, seconds });
      const requests = await drive(url, times, { patienceMs: PATIENCE_MS });
      const after = await backend.ask({});
      return { requests, extra: 100 * ((after.calls - before.calls) / requests.length - 1) };
    },
  );

  const rowsFor = (name, ours) => [
    {
      label: `p99, ${name}`,
      unit: 'ms',
      values: [unprotected, cockatiel, ours, bare].map(({ requests }) => percentile(requests, 99)),
      never: 'no answer',
      margin: 10,
    },
    {
      label: `Extra load, ${name}`,
      unit: '%',
      digits: 1,
      values: [unprotected, cockatiel, ours, bare].map(({ extra }) => extra),
      margin: 1,
    },
  ];
  const { latencyMs, spreadMs, slowShare, slowMs } = BACKEND;
  return {
    setup:
      `${RATE} requests a second for ${seconds} s. The dependency takes ${latencyMs} to ` +
      `${latencyMs + spreadMs} ms, but ${slowMs} ms for ${slowShare * 100}% of calls. cockatiel ` +
      `retries after ${SLOW_AFTER_MS} ms. Ours hedges after the same time, or after the delay ` +
      'that it learns by default.',
    rows: [...rowsFor('same delay', fixed), ...rowsFor('learnt delay', learnt)],
    chart: {
      title: 'Latency with a slow tail',
      x: 'Latency (ms)',
      variant: 'learnt delay',
      groups: RANKS.map((rank) => ({
        label: `p${rank}`,
        values: [unprotected, cockatiel, fixed, learnt].map(({ requests }) =>
          percentile(requests, rank),
        ),
      })),
    },
  };
}
