import { percentGood, percentile } from '../lab/measures.js';
import { milliseconds, percent, play } from './phases.js';

const RATE = 50;

/** The dependency becomes three times slower after 15 s, and stays so for `seconds`. */
function slowdown(backend, seconds) {
  const { latencyMs, spreadMs, slowMs = 0 } = backend;
  const change = { latencyMs: 3 * latencyMs, spreadMs: 3 * spreadMs, slowMs: 3 * slowMs };
  return [
    { seconds: 5 },
    { label: 'The 10 s before', seconds: 10 },
    { label: '0–5 s after', seconds: 5, change },
    { label: `5–${seconds - 15} s after`, seconds: seconds - 20 },
    { label: `${seconds - 15}–${seconds} s after`, seconds: 15 },
  ];
}

/** A row for each phase but the warm-up, with the learnt setting beside a fixed one. */
async function compare({ backend, seconds, limits, cells }, scale) {
  const phases = slowdown(backend, seconds);
  const scenes = limits.map((each) => ({ limits: each, backend, rate: RATE }));
  const [learnt, fixed] = await play(scenes, phases, scale);
  return phases.map(({ label }, index) => [label, ...cells(learnt[index], fixed[index])]).slice(1);
}

export async function timeout(scale) {
  const answered = ({ requests }) => percent(percentGood(requests));
  const experiment = {
    backend: { latencyMs: 100, spreadMs: 100 },
    seconds: 25,
    limits: [{ max: 3000 }, 300].map((attempt) => ({ timeout: { attempt } })),
    cells: (learnt, fixed) => [milliseconds(learnt.timeoutMs), answered(learnt), answered(fixed)],
  };
  const head = ['Slowdown', 'Learnt timeout', 'Answered', 'Answered, fixed at 300 ms'];
  return [[head, ...(await compare(experiment, scale))]];
}

export async function hedge(scale) {
  const cellsOf = ({ requests, calls }) => [
    percent(100 * (calls / requests.length - 1)),
    milliseconds(percentile(requests, 99)),
  ];
  const experiment = {
    backend: { latencyMs: 40, spreadMs: 40, slowShare: 0.03, slowMs: 1000 },
    seconds: 45,
    limits: [{}, { delay: 85 }].map((hedge) => ({ timeout: { total: 4000 }, hedge })),
    cells: (learnt, fixed) => [learnt, fixed].flatMap(cellsOf),
  };
  const head = ['Slowdown', 'Extra load', 'p99', 'Extra load, fixed at 85 ms', 'p99, fixed'];
  return [[head, ...(await compare(experiment, scale))]];
}
