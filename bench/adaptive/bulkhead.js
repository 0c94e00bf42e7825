import { percentGood, percentile } from '../lab/measures.js';
import { milliseconds, percent, play } from './phases.js';

const BOUNDS = { min: 1, max: 500 };
const limitsWith = (bulkhead) => ({ timeout: { attempt: 1000 }, bulkhead });
const ADAPTIVE = limitsWith(BOUNDS);
const backendOf = (slots) => ({ slots, latencyMs: 100, spreadMs: 200 });
const capacityOf = (slots) => slots * 5;

const goodputCells = ({ goodput, limit }, slots) => [
  percent((100 * goodput) / capacityOf(slots)),
  limit,
];

async function overload(scale) {
  const slots = 10;
  const scenes = [
    ...[2, 5, 10].map((load) => ({ label: `${load}× overload`, load, limits: ADAPTIVE })),
    { label: `2× overload, fixed at ${BOUNDS.max}`, load: 2, limits: limitsWith(BOUNDS.max) },
  ].map((scene) => ({ ...scene, backend: backendOf(slots), rate: scene.load * capacityOf(slots) }));
  const results = [];
  // In turn, as together they would overload the machine and not only the dependency.
  for (const scene of scenes) {
    results.push(...(await play([scene], [{ seconds: 10 }, { seconds: 15 }], scale)));
  }
  return results.map(([, steady], index) => {
    const answered = steady.requests.filter(({ good }) => good);
    const median = milliseconds(percentile(answered, 50) ?? Infinity);
    return [scenes[index].label, ...goodputCells(steady, slots), median];
  });
}

async function changingCapacity(scale) {
  const slots = 20;
  const steps = [
    { label: 'halved', slots: slots / 2 },
    { label: 'restored', slots },
  ].flatMap(({ label, slots }) => [
    { label: `0–10 s after it is ${label}`, slots, seconds: 10, change: { slots } },
    { label: `10–17 s after it is ${label}`, slots, seconds: 7 },
  ]);
  const scene = { limits: ADAPTIVE, backend: backendOf(slots), rate: 2.5 * capacityOf(slots) };
  const [[, ...results]] = await play([scene], [{ seconds: 10 }, ...steps], scale);
  return steps.map(({ label, slots }, index) => [label, ...goodputCells(results[index], slots)]);
}

async function healthy(scale) {
  const scenes = [
    { label: 'Noisy: 5 to 400 ms', backend: { latencyMs: 5, spreadMs: 395 } },
    { label: '20 ms, but 800 ms for 10%', backend: { latencyMs: 20, slowShare: 0.1, slowMs: 800 } },
    { label: '10 ms or 200 ms, evenly', backend: { latencyMs: 10, slowShare: 0.5, slowMs: 200 } },
  ].map((scene) => ({ ...scene, limits: ADAPTIVE, rate: 100 }));
  const results = await play(scenes, [{ seconds: 10 }, { seconds: 34 }], scale);
  const failed = ({ requests }) =>
    `${requests.filter(({ good }) => !good).length} of ${requests.length}`;
  return results.map(([warmUp, steady], index) => [
    scenes[index].label,
    failed(warmUp),
    failed(steady),
    steady.limit,
  ]);
}

async function priority(scale) {
  const slots = 10;
  const scenes = [
    { label: `Fixed at ${slots}`, limits: limitsWith(slots) },
    { label: 'Adaptive', limits: ADAPTIVE },
  ].map((scene) => ({
    ...scene,
    backend: backendOf(slots),
    rate: 5 * capacityOf(slots),
    criticalShare: 0.1,
  }));
  const results = await play(scenes, [{ seconds: 5 }, { seconds: 20 }], scale);
  return results.map(([, { requests }], index) => [
    scenes[index].label,
    ...['/?critical', '/'].map((kind) =>
      percent(percentGood(requests.filter(({ path }) => path === kind))),
    ),
  ]);
}

export async function bulkhead(scale) {
  const overloaded = await overload(scale);
  const changing = await changingCapacity(scale);
  const untroubled = await healthy(scale);
  return [
    [['Load', 'Goodput', 'Limit at the end', 'Median latency'], ...overloaded],
    [['Capacity', 'Goodput', 'Limit at the end'], ...changing],
    [['Healthy dependency', 'Failed in 0–10 s', 'In 10–44 s', 'Limit at the end'], ...untroubled],
    [['Limit', 'Critical calls answered', 'Other calls answered'], ...(await priority(scale))],
  ];
}
