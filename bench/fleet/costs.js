import { setTimeout as sleep } from 'node:timers/promises';
import { now } from './clock.js';

async function counters({ redis }) {
  const info = await redis.cli('info', 'everything');
  const sum = (pattern) => [...info.matchAll(pattern)].reduce((all, [, n]) => all + Number(n), 0);
  return {
    at: now(),
    // Redis also counts the commands inside a script. These are the ones that clients send.
    commands: sum(/^cmdstat_eval(?:sha)?:calls=(\d+)/gm),
    cpuSeconds: sum(/^used_cpu_(?:sys|user):([\d.]+)/gm),
  };
}

/** What the running instances cost Redis under `load`, by Redis's own counters. */
export async function cost(fleet, load, { warmUpMs = 1000, ms }) {
  const instances = (await fleet.ask('load', load)).length;
  await sleep(warmUpMs);
  const before = await counters(fleet);
  await sleep(ms);
  const after = await counters(fleet);
  const seconds = (after.at - before.at) / 1000;
  const losses = (await fleet.ask('events'))
    .flat()
    .filter(({ type, at }) => type === 'distributed-state-lost' && at >= before.at);
  return {
    instances,
    perInstance: (after.commands - before.commands) / seconds / instances,
    cores: (after.cpuSeconds - before.cpuSeconds) / seconds,
    losses: losses.length,
  };
}

export function breakers(count) {
  const preset = { circuitBreaker: { distributed: true } };
  return Object.fromEntries(Array.from({ length: count }, (_, index) => [`dep${index}`, preset]));
}
