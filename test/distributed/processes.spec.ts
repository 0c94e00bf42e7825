import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { breakers, cost } from '../../bench/fleet/costs.js';
import { Fleet } from '../../bench/fleet/fleet.js';
import * as measure from '../../bench/fleet/guarantees.js';
import { describeRedis } from '../support/redis.js';

jest.setTimeout(120_000);

// The benchmark's experiments, on the built package. How long things take is left to the simulations.
describeRedis('three processes whose clocks disagree', () => {
  let fleet;
  // A long timeout, so that a loaded machine does not pass for an outage.
  beforeAll(async () => void (fleet = await Fleet.start(3, { timeout: '10s' })));
  afterAll(() => fleet.stop());

  it('do so by an hour each', async () => {
    await fleet.boot(breakers(1));
    const clocks = await fleet.ask('wallClock');
    expect(clocks.map((at) => 10 + Math.round((at - Date.now()) / 3_600_000))).toEqual([9, 10, 11]);
  });

  it('admit exactly the limit between them', async () => {
    const seen = await measure.quota(fleet, { limit: 100, burst: 70 });
    expect(seen).toEqual({ offered: 210, admitted: 100 });
  });

  it('fill a bulkhead, and never pass it', async () => {
    expect(await measure.slots(fleet, { maxConcurrent: 6, ms: 2000 })).toEqual({ peak: 6 });
  });

  it('all open after a trip by hand, and after failures on one or on all', async () => {
    for (const { slowestMs } of [
      await measure.tripByHand(fleet, { rounds: 3 }),
      await measure.tripByFailures(fleet, { rounds: 1, users: 1 }),
      await measure.tripByFailures(fleet, { rounds: 1, users: 3 }),
    ]) {
      expect(slowestMs).toBeGreaterThan(0);
    }
  });

  it('leave a cooldown between any two probes', async () => {
    const { times } = await measure.probes(fleet, { shared: true, cooldownMs: 2000, cooldowns: 4 });
    const gaps = times.slice(1).map((at, index) => at - times[index]);
    expect(gaps).not.toEqual([]);
    expect(Math.min(...gaps)).toBeGreaterThan(1950);
  });

  it('get the slots of one that is killed, and not before', async () => {
    const { backAfterMs } = await measure.killedHolder(fleet, { maxConcurrent: 3 });
    expect(backAfterMs).toBeGreaterThan(0);
  });

  it('are not opened by one with a broken network', async () => {
    const { own, others } = await measure.brokenNetwork(fleet, { ms: 3000 });
    expect(own).toBeGreaterThan(0);
    expect(others).toBe(0);
  });

  it('send a few commands a second for many breakers and calls', async () => {
    await fleet.boot(breakers(20));
    const { perInstance } = await cost(fleet, { perSecond: 100 }, { warmUpMs: 2000, ms: 3000 });
    expect(perInstance).toBeGreaterThan(0);
    expect(perInstance).toBeLessThan(5);
  });

  it.each(['killed', 'frozen'])('fail no call while Redis is %s', async (fault) => {
    const seen = await measure.redisOutage(fleet, { fault, ms: 1000, timeout: '2s' });
    expect(seen).toMatchObject({ failed: 0, degraded: 3 });
    expect(seen.calls).toBeGreaterThan(30);
  });
});
