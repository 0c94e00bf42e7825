import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { until } from '../support/async.js';
import { connectRedis, redisLibraries } from '../support/redis-clients.js';
import { describeRedis, startRedis, startRedisCluster } from '../support/redis.js';
import { instance, newPrefix, outage, type Preset, tally } from './support.js';

describeRedis('distributed policies', () => {
  describe.each([
    ['one server', startRedis],
    ['a Cluster', startRedisCluster],
  ])('on %s', (_, start) => {
    let redis;
    beforeAll(async () => void (redis = await start()));
    afterAll(() => redis.stop());

    /** Two instances of each client library. */
    async function mixedFleet(dep: Preset) {
      const prefix = newPrefix();
      return Promise.all(
        [...redisLibraries, ...redisLibraries].map(async (library) =>
          instance(await connectRedis(library, redis), dep, { prefix }),
        ),
      );
    }

    it('admit exactly the limit of a burst on all instances', async () => {
      const fleet = await mixedFleet({
        outboundRateLimit: { limit: 37, interval: '1h', distributed: true },
      });
      const calls = fleet.flatMap((one) => Array.from({ length: 50 }, () => one.outcome()));
      expect(tally(await Promise.all(calls))).toEqual({ ok: 37, RATE_LIMITED: 163 });
    });

    it('give out exactly the slots of a bulkhead', async () => {
      const fleet = await mixedFleet({ bulkhead: { maxConcurrent: 7, distributed: true } });
      const calls = fleet.flatMap((one) => Array.from({ length: 5 }, () => one.hold()));
      await until(() => calls.every(({ started, result }) => started || result.error));
      expect(tally(calls.map(({ result }) => result.error?.code ?? 'running'))).toEqual({
        running: 7,
        BULKHEAD_FULL: 13,
      });
      for (const call of calls) call.finish();
    });

    it('open a breaker on failures that no instance has enough of, and reset it', async () => {
      const fleet = await mixedFleet({ circuitBreaker: { minimumCalls: 12, distributed: true } });
      for (let round = 0; round < 3; round++) for (const one of fleet) await one.outcome(outage);
      await until(() => fleet.every(({ breaker }) => breaker.state === 'open'));
      expect(await fleet[0].outcome()).toBe('CIRCUIT_OPEN');

      fleet[1].breaker.reset();
      await until(() => fleet.every(({ breaker }) => breaker.state === 'closed'));
      expect(await fleet[0].outcome()).toBe('ok');
    });

    it('let one probe through, whose success closes all', async () => {
      const fleet = await mixedFleet({ circuitBreaker: { distributed: true, openDuration: '4s' } });
      for (let round = 0; round < 3; round++) for (const one of fleet) await one.outcome(outage);
      await until(() => fleet.every(({ breaker }) => breaker.state === 'half-open'));
      const calls = fleet.flatMap((one) => Array.from({ length: 5 }, () => one.hold()));
      await until(() => calls.every(({ started, result }) => started || result.error));
      expect(tally(calls.map(({ result }) => result.error?.code ?? 'running'))).toEqual({
        running: 1,
        CIRCUIT_OPEN: 19,
      });
      for (const call of calls) call.finish();
      await until(() => fleet.every(({ breaker }) => breaker.state === 'closed'));
    });
  });
});
