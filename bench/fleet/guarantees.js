import { setTimeout as sleep } from 'node:timers/promises';
import { now, until } from './clock.js';

const distributed = true;
const DEAD = { failureRate: 1 };

const started = (calls) => calls.filter(({ startedAt }) => startedAt !== undefined);
const countOf = (events, type) => events.filter((event) => event.type === type).length;
const breaker = (options) => ({ dep: { circuitBreaker: { distributed, ...options } } });

/** How many of a burst on every instance a rate limit admits. */
export async function quota(fleet, { limit, burst }) {
  await fleet.boot({ dep: { outboundRateLimit: { distributed, limit, interval: '1h' } } });
  await fleet.ask('burst', { size: burst });
  const calls = await fleet.finishCalls();
  return { offered: calls.length, admitted: started(calls).length };
}

/** The most calls that ever run at once, at three times what a bulkhead can take. */
export async function slots(fleet, { maxConcurrent, ms }) {
  const workMs = 200;
  await fleet.boot({ dep: { bulkhead: { distributed, maxConcurrent } } });
  const perSecond = (3 * maxConcurrent * 1000) / workMs / fleet.processes.length;
  await fleet.ask('burst', { size: maxConcurrent, workMs: 1000 });
  await fleet.ask('load', { perSecond, workMs });
  await sleep(ms);
  const runs = started(await fleet.finishCalls());
  const runningAt = (time) => runs.filter((it) => it.startedAt <= time && time < it.endedAt).length;
  return { peak: Math.max(...runs.map(({ startedAt }) => runningAt(startedAt))) };
}

/** The time from a trip by hand until the last instance is open. Leaves them all closed. */
export async function tripOnce(fleet, by = fleet.processes[0]) {
  const trippedAt = await by.ask('order', 'trip');
  const openedAt = await fleet.timesOf('circuit-open', trippedAt);
  await fleet.timesOf('circuit-closed', await by.ask('order', 'reset'));
  return Math.max(...openedAt) - trippedAt;
}

export async function tripByHand(fleet, { rounds }) {
  await fleet.boot(breaker());
  const times = [];
  for (let round = 0; round < rounds; round++) {
    times.push(await tripOnce(fleet, fleet.processes[round % fleet.processes.length]));
    // So that the trips fall at different moments between two exchanges.
    await sleep((round * 400) / rounds);
  }
  return { slowestMs: Math.max(...times) };
}

/** From the failure that makes ten, among `users` instances, until the last of all is open. */
export async function tripByFailures(fleet, { rounds, users }) {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    await fleet.boot(breaker());
    await sleep((round * 400) / rounds);
    const size = Math.ceil(10 / users);
    await fleet.ask('burst', { size, ...DEAD }, fleet.processes.slice(0, users));
    const openedAt = await fleet.timesOf('circuit-open', 0);
    const failedAt = started(await fleet.finishCalls()).map(({ endedAt }) => endedAt);
    times.push(Math.max(...openedAt) - failedAt.sort((a, b) => a - b)[9]);
  }
  return { slowestMs: Math.max(...times) };
}

/** The calls that reach a dead dependency before every breaker is open. */
export async function discovery(fleet, { shared }) {
  await fleet.boot(breaker({ distributed: shared }));
  await fleet.ask('load', { perSecond: 3, ...DEAD });
  await fleet.timesOf('circuit-open', 0);
  return { calls: started(await fleet.finishCalls()).length };
}

/** When probes reach a dependency that stays dead, with every instance under load. */
export async function probes(fleet, { shared, cooldownMs, cooldowns }) {
  await fleet.boot(breaker({ distributed: shared, openDuration: cooldownMs }));
  await fleet.ask('burst', { size: 10, ...DEAD });
  await fleet.timesOf('circuit-half-open', 0);
  const from = now();
  await fleet.ask('load', { perSecond: 50, workMs: 20, ...DEAD });
  await sleep(cooldowns * cooldownMs);
  const times = started(await fleet.finishCalls()).map(({ startedAt }) => startedAt);
  return { times: times.filter((at) => at >= from).sort((a, b) => a - b) };
}

/** One instance holds every slot and is killed. */
export async function killedHolder(fleet, { maxConcurrent }) {
  await fleet.boot({ dep: { bulkhead: { distributed, maxConcurrent } } });
  const [holder, ...others] = fleet.processes;
  const runsOn = async (processes) => started((await fleet.ask('calls', {}, processes)).flat());
  await holder.ask('burst', { size: maxConcurrent, workMs: 600_000 });
  await until('it holds all', async () => (await runsOn([holder])).length === maxConcurrent);
  await fleet.ask('load', { perSecond: 20 }, others);
  await sleep(1000);

  const killedAt = now();
  return fleet.without(async () => {
    await until('a slot is back', async () => (await runsOn(others)).length > 0);
    const runs = started(await fleet.finishCalls());
    return { backAfterMs: Math.min(...runs.map(({ startedAt }) => startedAt)) - killedAt };
  });
}

/** One instance fails every call, at many times the rate of all others together. */
export async function brokenNetwork(fleet, { ms }) {
  await fleet.boot(breaker({ openDuration: '1s' }));
  const [broken, ...healthy] = fleet.processes;
  await fleet.ask('load', { perSecond: 5 }, healthy);
  await sleep(1500);
  await broken.ask('load', { perSecond: 500, ...DEAD });
  await sleep(ms);
  await fleet.finishCalls();
  const [own, ...others] = await fleet.ask('events');
  return { own: countOf(own, 'circuit-open'), others: countOf(others.flat(), 'circuit-open') };
}

const FAULTS = { killed: ['kill', 'restart'], frozen: ['freeze', 'thaw'] };

/** Redis is killed or frozen under calls that pass all three policies. */
export async function redisOutage(fleet, { fault, ms, ...options }) {
  const dep = {
    circuitBreaker: { distributed },
    outboundRateLimit: { distributed, limit: 10_000, interval: '1s' },
    bulkhead: { distributed, maxConcurrent: 1000 },
  };
  const [harm, heal] = FAULTS[fault];
  await fleet.boot({ dep }, options);
  await fleet.ask('load', { perSecond: 20 });
  await sleep(1000);

  const harmedAt = now();
  await fleet.redis[harm]();
  const noticedAt = Math.max(...(await fleet.timesOf('distributed-state-lost', harmedAt)));
  await sleep(ms);
  const during = await fleet.ask('health');
  const healingAt = now();
  await fleet.redis[heal]();
  const healedAt = now();
  const resumedAt = await fleet.timesOf('distributed-state-restored', healingAt);
  const calls = await fleet.finishCalls();

  const longestWait = (some) => Math.max(...started(some).map((it) => it.startedAt - it.at));
  return {
    calls: calls.length,
    failed: calls.filter(({ outcome }) => outcome !== 'ok').length,
    longestWaitMs: longestWait(calls),
    laterWaitMs: longestWait(calls.filter(({ at }) => at > noticedAt && at < healingAt)),
    degraded: during.filter(({ impairments }) => impairments?.includes('distributed-state')).length,
    resumedAfterMs: Math.max(...resumedAt) - healedAt,
  };
}
