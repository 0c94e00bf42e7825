import os from 'node:os';
import { parseArgs } from 'node:util';
import { markdown } from '../lab/report/page.js';
import { breakers, cost } from './costs.js';
import { Fleet } from './fleet.js';
import * as measure from './guarantees.js';

const PROCESSES = 8;
const CROWD = 1000;
const distributed = true;

const ms = (value) => `${Math.round(value).toLocaleString('en')} ms`;

async function guarantees(fleet) {
  const quota = await measure.quota(fleet, { limit: 500, burst: 125 });
  const { peak } = await measure.slots(fleet, { maxConcurrent: 20, ms: 4000 });
  const slowest = async (trips) => ms((await trips).slowestMs);
  const byFailures = (users) => slowest(measure.tripByFailures(fleet, { rounds: 5, users }));
  const besideLocal = async (count) => `${await count(true)}; not shared, ${await count(false)}`;
  const discovery = async (shared) => (await measure.discovery(fleet, { shared })).calls;
  const probes = async (shared) =>
    (await measure.probes(fleet, { shared, cooldownMs: 1000, cooldowns: 5 })).times.length;
  const killed = await measure.killedHolder(fleet, { maxConcurrent: 5 });
  const broken = await measure.brokenNetwork(fleet, { ms: 4000 });
  return [
    [`${PROCESSES} instances`, 'Result'],
    [`Admitted of ${quota.offered} calls at once, under a limit of 500`, quota.admitted],
    ['Most calls running at once, in an overloaded bulkhead of 20', peak],
    [
      'A trip by hand reaches all, slowest of 10',
      await slowest(measure.tripByHand(fleet, { rounds: 10 })),
    ],
    ['Ten failures across five instances open all, slowest of 5', await byFailures(5)],
    ['Ten failures on the only user open all, slowest of 5', await byFailures(1)],
    ['Calls to a dead dependency until all are open', await besideLocal(discovery)],
    ['Probes in 5 cooldowns', await besideLocal(probes)],
    ["A killed instance's slots are back after", ms(killed.backAfterMs)],
    ['Openings when one has a broken network', `${broken.own} there, ${broken.others} elsewhere`],
  ];
}

async function outages(fleet) {
  const rows = [];
  for (const fault of ['killed', 'frozen']) {
    const seen = await measure.redisOutage(fleet, { fault, ms: 3000 });
    rows.push([
      fault,
      `${seen.failed} of ${seen.calls}`,
      ms(seen.longestWaitMs),
      ms(seen.laterWaitMs),
      `${seen.degraded} of ${PROCESSES}`,
      ms(seen.resumedAfterMs),
    ]);
  }
  const waits = ['Longest wait', 'Longest once noticed'];
  return [['Redis is', 'Failed calls', ...waits, 'Degraded', 'All share again after'], ...rows];
}

async function commands(fleet) {
  const quota = (limit) => ({ dep: { outboundRateLimit: { distributed, limit, interval: '1m' } } });
  const bulkhead = { dep: { bulkhead: { distributed, maxConcurrent: 1000 } } };
  const workloads = [
    ['1 breaker', breakers(1), 0],
    ['20 breakers', breakers(20), 200],
    ['A rate limit', quota(100_000), 0],
    ['A rate limit', quota(100_000), 100],
    ['A rate limit that is spent', quota(1), 100],
    ['A bulkhead', bulkhead, 100],
  ];
  const rows = [];
  for (const [label, presets, perSecond] of workloads) {
    await fleet.boot(presets);
    const { perInstance, losses } = await cost(fleet, { perSecond, workMs: 20 }, { ms: 4000 });
    rows.push([label, perSecond, perInstance.toFixed(1) + spoilt(losses)]);
  }
  return [['On each instance', 'Calls a second', 'Commands a second'], ...rows];
}

async function crowd(fleet) {
  // So many in one process delay each other, which must not pass for an outage of Redis.
  const options = { perProcess: CROWD / PROCESSES, timeout: '5s' };
  await fleet.boot(breakers(5), options);
  const rows = [];
  for (const [label, load] of [
    ['Idle', {}],
    ['2 calls a second each', { perSecond: 2 }],
    ['The same, 10% failing', { perSecond: 2, failureRate: 0.1 }],
  ]) {
    const seen = await cost(fleet, load, { warmUpMs: 2000, ms: 5000 });
    rows.push([
      label,
      Math.round(seen.perInstance * seen.instances).toLocaleString('en') + spoilt(seen.losses),
      `${Math.round(100 * seen.cores)}% of a core`,
      ms(await measure.tripOnce(fleet)),
    ]);
  }
  const who = `${CROWD.toLocaleString('en')} instances, 5 breakers each`;
  return [[who, 'Commands a second', "Redis's CPU", 'A trip reaches all'], ...rows];
}

function spoilt(losses) {
  return losses > 0 ? ' (too low: the machine was so busy that instances lost Redis)' : '';
}

const TABLES = { guarantees, outages, commands, crowd };
const NAMES = Object.keys(TABLES);

function chosenTables() {
  const { positionals, values } = parseArgs({ allowPositionals: true, strict: false });
  const unknown = [...Object.keys(values), ...positionals.filter((it) => !NAMES.includes(it))];
  if (unknown.length === 0) return positionals.length > 0 ? positionals : NAMES;
  console.error(`There is no "${unknown[0]}".\nUsage: npm run bench:fleet -- [${NAMES.join('|')}]`);
  process.exit(2);
}

function table([head, ...rows]) {
  const rule = head.map((_, column) => (column === 0 ? '---' : '--:'));
  return markdown([head, rule, ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n'));
}

const names = chosenTables();
process.on('SIGINT', () => process.exit(130));
const fleet = await Fleet.start(PROCESSES);
try {
  for (const name of names) console.log(await table(await TABLES[name](fleet)));
  const [, redis] = /redis_version:(\S+)/.exec(await fleet.redis.cli('info', 'server'));
  const cores = `${os.availableParallelism()} cores of ${os.cpus()[0]?.model.trim() ?? os.arch()}`;
  console.log(`_Node ${process.versions.node}, Redis ${redis}, ${cores}._`);
} finally {
  await fleet.stop();
}
