import { describeLimits, STANDARD } from '../limits.js';
import { drive, schedule } from '../load.js';
import { goodput } from '../measures.js';
import { everyContender, sideBySide } from '../rig.js';

const BACKEND = { slots: 4, latencyMs: 200 };
const CAPACITY = (BACKEND.slots * 1000) / BACKEND.latencyMs;
const LOADS = [1, 2, 4, 7, 10];
const PATIENCE_MS = 1000;
const COMMON = { ...STANDARD, timeout: { attempt: 800, total: 900 }, bulkhead: undefined };
const TUNED = 2 * BACKEND.slots;
const GUESSED = 50;

export async function overload({ scale, progress }) {
  const seconds = 5 * scale;
  const times = schedule(...LOADS.map((load) => ({ rate: load * CAPACITY, seconds })));
  const measure = async ({ url }) => {
    const requests = await drive(url, times, { patienceMs: PATIENCE_MS });
    // The first fifth of a step still belongs to the one before.
    const during = (step) => [step + 0.2, step + 1].map((steps) => steps * seconds * 1000);
    return LOADS.map((_, step) => (100 * goodput(requests, ...during(step))) / CAPACITY);
  };
  const entry = (contender, bulkhead) => ({
    contender,
    limits: { ...COMMON, bulkhead },
    backend: BACKEND,
  });

  progress('a limit that fits');
  const tuned = await sideBySide(
    everyContender({ limits: { ...COMMON, bulkhead: TUNED }, backend: BACKEND }),
    measure,
  );
  progress('capacity unknown');
  const [guessed, adaptive] = await sideBySide(
    [entry('cockatiel', GUESSED), entry('ballast', { min: 1, max: GUESSED })],
    measure,
  );

  const rowsFor = (name, results) =>
    LOADS.map((load, step) => ({
      label: `Goodput at ${load}×, ${name}`,
      unit: '%',
      values: results.map((result) => result?.[step]),
      higherIsBetter: true,
      margin: 5,
    }));
  const line = (contender, result, variant) => ({
    contender,
    variant,
    points: LOADS.map((load, step) => [load, result[step]]),
  });
  return {
    setup:
      `A dependency that can serve ${CAPACITY} requests a second, ${BACKEND.slots} at a time, gets ` +
      `each load for ${seconds} s; goodput is a share of that capacity. Clients wait ` +
      `${PATIENCE_MS / 1000} s. Both libraries: ${describeLimits(COMMON)}. The limit that fits is ` +
      `a bulkhead of ${TUNED}. With capacity unknown, cockatiel has a bulkhead of ${GUESSED}, and ` +
      `ours adapts between 1 and ${GUESSED}.`,
    rows: [
      ...rowsFor('limit that fits', tuned),
      ...rowsFor('capacity unknown', [tuned[0], guessed, adaptive, tuned[3]]),
    ],
    chart: {
      title: 'Goodput under overload',
      x: 'Offered load (times capacity)',
      y: 'Goodput (% of capacity)',
      lines: [
        line('unprotected', tuned[0]),
        line('cockatiel', tuned[1]),
        line('ballast', tuned[2]),
        line('bare', tuned[3]),
        line('cockatiel', guessed, `limit of ${GUESSED}`),
        line('ballast', adaptive, 'adaptive'),
      ],
    },
  };
}
