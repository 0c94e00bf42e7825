import { readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import type { BreakerReport } from '../../lib/fleet/distributed-state.js';
import { failure } from '../support/async.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis } from '../support/redis.js';
import { FAKE_CLOCK, REDIS_EPOCH, SimulatedFleet } from './simulated-fleet.js';
import { type Preset, useRedis } from './support.js';

// During a rolling deploy two releases share these keys. The fixture is never edited: a release
// that cannot pass with it needs a new version in its keys, and a fixture of its own.
const FIXTURE: Record<string, { type: string; value: any; expiresInMs?: number }> = JSON.parse(
  readFileSync('test/distributed/fixtures/keys-v1.json', 'utf8'),
);
const PREFIX = 'ballast:fleet:';

const rules = {
  minimumCalls: 10,
  failureRate: 50,
  windowMs: 30_000,
  cooldown: { delay: 2000, factor: 1, maxDelay: 2000 },
  maxProbes: 1,
};
const failures = (failed: number) => ({ calls: failed, failed, slow: 0 });

/** One of each kind of record, as of `REDIS_EPOCH`. */
async function writeEverything(redis) {
  const state = new RedisDistributedState({
    evalsha: () => Promise.reject(new Error('NOSCRIPT')),
    eval: (source, ...rest) => redis.eval(FAKE_CLOCK + source, ...rest, REDIS_EPOCH),
  });
  const report = (partition: string, news: Partial<BreakerReport>) => {
    const subject = { policy: 'dep', partition };
    const reports = [{ subject, rules, results: [], claims: [], asks: false, ...news }];
    return state.syncBreakers({
      instance: 'A',
      generation: undefined,
      cursor: 0,
      seen: 0,
      reports,
    });
  };
  await report('tripped', { order: 'trip' });
  await report('reset', { order: 'reset' });
  await report('failing', { tally: failures(9) });
  await report('open', { tally: failures(10), alone: { forMs: 500, failedProbes: 0 } });
  await report('probed', { tally: failures(10), alone: { forMs: 2000, failedProbes: 0 } });
  await report('probed', { claims: ['A.0'] });

  const subject = { policy: 'dep' };
  await state.takeTurn(subject, {
    token: 'A.1',
    limit: 2,
    intervalMs: 60_000,
    maxWaitMs: 0,
    cost: 1,
    bar: 1,
    missed: false,
  });
  const slots = { waits: true, limit: 2, leaseMs: 5000 };
  await state.syncSlots(subject, { ...slots, holder: 'A.2', using: 0, wanted: 2 });
  await state.syncSlots(subject, { ...slots, holder: 'B.0', using: 0, wanted: 1 });
  await state.ping({ kind: 'breakers' });
}

const mapValues = (object: object, map: (value: any) => unknown) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value)]));

async function contentsOf(redis) {
  const contents = {};
  for (const key of (await redis.keys(`${PREFIX}*`)).sort()) {
    const type = await redis.type(key);
    let value;
    if (type === 'string') value = await redis.get(key);
    if (type === 'hash') value = await redis.hgetall(key);
    // The order of a Lua table's fields is no part of the format.
    if (key.endsWith(':circuits')) value = mapValues(value, JSON.parse);
    if (type === 'zset') {
      value = {};
      for (const member of await redis.zrange(key, 0, -1)) {
        value[member] = Number(await redis.zscore(key, member));
      }
    }
    const deadline = await redis.hget('deadlines', key);
    contents[key] = { type, value, expiresInMs: deadline ? deadline - REDIS_EPOCH : undefined };
  }
  return contents;
}

describeRedis('version 1 of the keys', () => {
  const server = useRedis();

  it('is what this release writes', async () => {
    const redis = await connectRedis('ioredis', server);
    await writeEverything(redis);
    expect(await contentsOf(redis)).toEqual(FIXTURE);
  });

  describe('as another release left it', () => {
    async function joinFixture(dep: Preset) {
      const fleet = await SimulatedFleet.start(server, 0, dep);
      for (const [name, { type, value }] of Object.entries(FIXTURE)) {
        const key = name.replace(PREFIX, fleet.prefix);
        const text = (field) => (typeof field === 'string' ? field : JSON.stringify(field));
        if (type === 'hash') await fleet.redis.hset(key, mapValues(value, text));
        if (type === 'zset') await fleet.redis.zadd(key, ...Object.entries(value).flat().reverse());
      }
      const member = await fleet.join();
      await fleet.run(50);
      return { fleet, member };
    }

    it('gives breakers their state, cooldown, probe and counts', async () => {
      let partition = 'probed';
      const circuitBreaker = {
        distributed: true,
        openDuration: '2s',
        partitionBy: () => partition,
      };
      const { fleet, member } = await joinFixture({ circuitBreaker });
      const stateOf = (name: string) => member.resilience.circuitBreaker('dep', name).state;
      const states = () => ['tripped', 'reset', 'open', 'probed'].map(stateOf);
      expect(states()).toEqual(['open', 'closed', 'open', 'half-open']);
      expect(await fleet.finish(member.outcome())).toBe('CIRCUIT_OPEN');

      partition = 'failing';
      await fleet.fail(member, 1);
      await fleet.runUntil(() => stateOf('failing') === 'open', 1000);
      await fleet.runUntil(() => stateOf('open') === 'half-open');
      expect(Math.abs(fleet.time - 1500)).toBeLessThan(15);
      await fleet.run(1000);
      expect(stateOf('tripped')).toBe('open');
    });

    it('counts towards a rate limit', async () => {
      const outboundRateLimit = { distributed: true, limit: 1, interval: '1m' };
      const { fleet, member } = await joinFixture({ outboundRateLimit });
      const { retryAfterMs } = await fleet.finish(failure(member.call(() => undefined)));
      expect(Math.abs(fleet.time + retryAfterMs - 60_000)).toBeLessThan(15);
    });

    it('holds slots until their lease is over', async () => {
      const bulkhead = { distributed: true, maxConcurrent: 2, maxQueue: 1 };
      const { fleet, member } = await joinFixture({ bulkhead });
      expect(await fleet.finish(member.outcome())).toBe('ok');
      expect(Math.abs(fleet.time - 5050)).toBeLessThan(60);
    });
  });
});
