import { atTimes, drive } from '../lab/load.js';
import { goodput } from '../lab/measures.js';
import { seededRandom } from '../lab/random.js';
import { sideBySide } from '../lab/rig.js';

const PATIENCE_MS = 5000;

/** Random arrivals. Evenly spaced ones would spare a limit the bursts that it must absorb. */
function poisson(rate, untilMs, random) {
  const gap = () => (-1000 * Math.log(random())) / rate;
  const times = [];
  for (let at = gap(); at < untilMs; at += gap()) times.push(at);
  return times;
}

async function measure(stack, { rate, criticalShare = 0 }, phases, seed) {
  const random = seededRandom(seed);
  const edges = [0];
  for (const { seconds } of phases) edges.push(edges.at(-1) + seconds * 1000);
  const [requests, readings] = await Promise.all([
    drive(stack.url, poisson(rate, edges.at(-1), random), {
      patienceMs: PATIENCE_MS,
      pathOf: () => (random() < criticalShare ? '/?critical' : '/'),
    }),
    atTimes(edges, async ({ index }) => {
      const asked = [stack.backend.ask(phases[index]?.change ?? {}), stack.ask({})];
      return Object.assign(...(await Promise.all(asked)));
    }),
  ]);
  return phases.map((_, index) => {
    const [from, to] = edges.slice(index);
    return {
      ...readings[index + 1],
      calls: readings[index + 1].calls - readings[index].calls,
      requests: requests.filter(({ at }) => at >= from && at < to),
      goodput: goodput(requests, from, to),
    };
  });
}

/**
 * Runs scenes (`{ limits, backend, rate, criticalShare }`) side by side, through phases
 * (`{ seconds, change }`) at whose start the dependency may change. Gives, for each scene and
 * phase, its requests, its goodput, the dependency's calls, and what the service knew at its end.
 */
export function play(scenes, phases, scale) {
  const scaled = phases.map((phase) => ({ ...phase, seconds: phase.seconds * scale }));
  return sideBySide(
    scenes.map((scene) => ({ ...scene, contender: 'adaptive' })),
    (stack, index) => measure(stack, scenes[index], scaled, index + 1),
  );
}

export const percent = (value) => `${value.toFixed(1)}%`;

export const milliseconds = (value) =>
  value === Infinity ? 'no answer' : `${Math.round(value)} ms`;
