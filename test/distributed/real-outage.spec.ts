import { readFileSync } from 'node:fs';
import { describe, expect, it, jest } from '@jest/globals';
import { Redis } from 'ioredis';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-ballast/health';
import { delay, stall, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { connectRedis, redisLibraries } from '../support/redis-clients.js';
import { describeRedis, startRedis, startRedisCluster } from '../support/redis.js';
import { instance, type Instance, type Preset } from './support.js';

jest.setTimeout(90_000);

const terminus = JSON.parse(readFileSync('node_modules/@nestjs/terminus/package.json', 'utf8'));
const DEGRADED = terminus.version.startsWith('11.') ? 'up' : 'degraded';

const distributed = true;
const BREAKER = { circuitBreaker: { distributed } };
const EVERYTHING = {
  ...BREAKER,
  outboundRateLimit: { distributed, limit: 1000, interval: '1s' },
  bulkhead: { distributed, maxConcurrent: 1 },
};

const healthOf = ({ app }: Instance) => app.get(ResilienceHealthIndicator).check().resilience;
const isShared = (one: Instance) => !healthOf(one).impairments;

async function ownRedis<T extends { stop: () => unknown }>(starting: Promise<T>) {
  const redis = await starting;
  afterTest(() => redis.stop());
  return redis;
}

async function join(library, redis, dep: Preset) {
  const options = { timeout: '1s', imports: [ResilienceHealthModule] };
  return instance(await connectRedis(library, redis), dep, options);
}

describeRedis('a real Redis', () => {
  describe.each(redisLibraries)('through %s', (library) => {
    it.each([
      ['killed', (redis) => redis.kill(), (redis) => redis.restart()],
      ['frozen', (redis) => redis.freeze(), (redis) => redis.thaw()],
      [
        'out of memory',
        (redis) => redis.cli('config', 'set', 'maxmemory', 1),
        (redis) => redis.cli('config', 'set', 'maxmemory', 0),
      ],
    ])('that is %s degrades health, fails no call, and is shared again', async (_, harm, heal) => {
      const redis = await ownRedis(startRedis());
      const fleet = [
        await join(library, redis, EVERYTHING),
        await join(library, redis, EVERYTHING),
      ];
      const [first, second] = fleet;

      await harm(redis);
      for (const one of fleet) {
        await until(async () => (expect(await one.outcome()).toBe('ok'), !isShared(one)));
      }
      expect(healthOf(first).impairments).toEqual(['distributed-state']);
      expect(healthOf(first).status).toBe(DEGRADED);
      expect(logged(/^warn: Distributed state is out of reach/)).not.toEqual([]);
      const held = first.hold();
      expect([await first.outcome(), await second.outcome()]).toEqual(['BULKHEAD_FULL', 'ok']);

      await heal(redis);
      await until(() => fleet.every(isShared), 30_000);
      expect(logged(/^log: Distributed state is shared again/)).not.toEqual([]);
      await until(async () => (await second.outcome()) === 'BULKHEAD_FULL');
      held.finish();
      second.breaker.trip();
      await until(() => first.breaker.state === 'open');
    });

    it.each([
      ['frozen', 'freeze', 'thaw'],
      ['killed', 'kill', 'restart'],
    ])('with a %s Cluster node stays degraded until it is back', async (_, harm, heal) => {
      const cluster = await ownRedis(startRedisCluster());
      const one = await join(library, cluster, { bulkhead: EVERYTHING.bulkhead });
      const held = one.hold();
      await until(() => held.started);
      const keys = await Promise.all(cluster.nodes.map((node) => node.cli('keys', '*:held')));
      const node = cluster.nodes[keys.findIndex(Boolean)];
      held.finish();
      await until(() => held.result.state === 'resolved');

      await node[harm]();
      expect(await one.outcome()).toBe('ok');
      await delay(2500);
      expect(isShared(one)).toBe(false);
      await node[heal]();
      await until(() => isShared(one), 30_000);
      const again = one.hold();
      await until(() => node.cli('keys', '*:held'));
      again.finish();
    });
  });

  it.each(['empty', 'from a snapshot older than the trip'])(
    'that comes back %s gets a trip by hand back from the instances',
    async (how) => {
      const redis = await ownRedis(startRedis());
      const fleet = [await join('ioredis', redis, BREAKER), await join('ioredis', redis, BREAKER)];
      await until(() => redis.cli('keys', '*:meta'));
      if (how !== 'empty') await redis.cli('save');
      fleet[0].breaker.trip();
      await until(() => fleet[1].breaker.state === 'open');

      await redis.restart();
      const newcomer = await join('ioredis', redis, BREAKER);
      await until(() => newcomer.breaker.state === 'open', 30_000);
      expect(fleet.map(({ count }) => count('circuit-closed'))).toEqual([0, 0]);
    },
  );

  it('that is down at boot does not keep the application from starting', async () => {
    const redis = await ownRedis(startRedis());
    await redis.kill();
    const client = new Redis(redis.url).on('error', () => undefined);
    afterTest(() => client.disconnect());
    const options = { timeout: '1s', imports: [ResilienceHealthModule] };
    const one = await instance(client, EVERYTHING, options);
    expect(await one.outcome()).toBe('ok');
    expect(isShared(one)).toBe(false);
    await redis.restart();
    await until(() => isShared(one), 30_000);
  });

  it('is not blamed for a stall of the process while the client connects', async () => {
    const redis = await ownRedis(startRedis());
    const client = new Redis(redis.url, { lazyConnect: true });
    afterTest(() => client.disconnect());
    const one = await instance(client, EVERYTHING, { timeout: '3s' });
    stall(3100);
    expect(await one.outcome()).toBe('ok');
    expect(one.events).toEqual([]);
  });
});
