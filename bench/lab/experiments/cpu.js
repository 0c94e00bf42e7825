import { setTimeout as sleep } from 'node:timers/promises';
import { flood } from '../flood.js';
import { schedule } from '../load.js';
import { goodput, percentGood } from '../measures.js';
import { alone } from '../rig.js';

const WORK_MS = 5;
const PATIENCE_MS = 1000;
const RIVAL = '@fastify/under-pressure';
const SCENES = [
  { platform: 'Fastify', load: 2 },
  { platform: 'Fastify', load: 10 },
  { platform: 'Fastify', load: 10, queryMs: 20 },
  { platform: 'Express', load: 2 },
  { platform: 'Express', load: 10 },
  { platform: 'Express', load: 10, queryMs: 20 },
];

const contendersOn = (platform) => [
  'unprotected',
  platform === 'Fastify' && 'under-pressure',
  'ballast',
];

async function inTurn(scene, measure) {
  const results = [];
  for (const contender of contendersOn(scene.platform)) {
    results.push(
      contender
        ? await alone('busy-service', { ...scene, contender, workMs: WORK_MS }, measure)
        : undefined,
    );
  }
  return results;
}

/** What the unprotected service answers in a second when it is never idle, framework included. */
function capacityOn(platform, scale) {
  const seconds = 4 * scale;
  return alone('busy-service', { platform, workMs: WORK_MS }, async ({ url }) => {
    const times = schedule({ rate: 1100 / WORK_MS, seconds });
    const all = await flood(url, times, { patienceMs: 20_000, pathOf: () => '/normal' });
    return Math.round(goodput(all, seconds * 250, seconds * 1000));
  });
}

function overloaded(load, capacity, scale) {
  const [calm, seconds] = [3 * scale, 10 * scale];
  const times = schedule({ rate: capacity / 2, seconds: calm }, { rate: load * capacity, seconds });
  // Critical requests are a fifth of the capacity.
  const pathOf = (index) =>
    index % (5 * load) === 0 ? '/critical' : index % 199 === 1 ? '/health' : '/normal';
  return async ({ url }) => {
    const all = await flood(url, times, { patienceMs: PATIENCE_MS, pathOf });
    const to = (path) => all.filter((it) => it.path === path && it.at >= calm * 1000);
    const work = all.filter(({ path }) => path !== '/health');
    return {
      goodput: (100 * goodput(work, calm * 1000, (calm + seconds) * 1000)) / capacity,
      critical: percentGood(to('/critical')),
      probes: percentGood(to('/health')),
    };
  };
}

/** At 70% from its first moment, with one pause of 2 s. Clients wait, so that only a refusal fails. */
function healthy(capacity, scale) {
  const times = schedule({ rate: 0.7 * capacity, seconds: 12 * scale });
  return async ({ url, ask }) => {
    const pause = sleep(4000 * scale).then(() => ask({ pauseMs: 2000 * scale }));
    const [all] = await Promise.all([
      flood(url, times, { patienceMs: 20_000, pathOf: () => '/normal' }),
      pause,
    ]);
    return all.filter(({ good }) => !good).length;
  };
}

export async function cpu({ scale, progress }) {
  const rows = [];
  const capacities = {
    Fastify: await capacityOn('Fastify', scale),
    Express: await capacityOn('Express', scale),
  };
  for (const scene of SCENES) {
    const name = `${scene.platform}, ${scene.load}×${scene.queryMs ? ', after a query' : ''}`;
    progress(name);
    const results = await inTurn(scene, overloaded(scene.load, capacities[scene.platform], scale));
    const row = (label, field, least) => ({
      group: field === 'goodput' && name,
      label: `${label}: ${name}`,
      unit: '%',
      values: results.map((result) => result?.[field]),
      higherIsBetter: true,
      margin: 3,
      target: least && { text: `${least}%`, met: results[2][field] >= least },
    });
    rows.push(row('Goodput', 'goodput', 80), row('Critical answered', 'critical', 95));
    if (scene.load === 10 && !scene.queryMs) rows.push(row('Probes answered', 'probes'));
  }
  for (const platform of ['Fastify', 'Express']) {
    progress(`${platform}, healthy`);
    rows.push({
      label: `Refused at 70% with a pause: ${platform}`,
      values: await inTurn({ platform }, healthy(capacities[platform], scale)),
      margin: 0,
    });
  }
  return {
    setup:
      `Each request takes ${WORK_MS} ms of the processor, which gives a capacity of ${capacities.Fastify} a second on Fastify and ` +
      `${capacities.Express} on Express. After ` +
      `${3 * scale} s at half of that, the load rises for ${10 * scale} s, all of which count. Clients wait ` +
      `${PATIENCE_MS / 1000} s. ${RIVAL} refuses past a delay of 100 ms or a utilisation of 98%, and samples every 100 ms.`,
    rival: RIVAL,
    rows,
    chart: {
      title: 'Goodput when the service itself is overloaded',
      x: 'Goodput (% of capacity)',
      rival: RIVAL,
      groups: rows
        .filter(({ group }) => group)
        .map(({ group, values }) => ({ label: group, values })),
    },
  };
}
