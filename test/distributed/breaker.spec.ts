import { describe, expect, it } from '@jest/globals';
import { describeRedis } from '../support/redis.js';
import { SimulatedFleet } from './simulated-fleet.js';
import { outage, tally, useRedis } from './support.js';

const SEEDS = [1, 2, 3];

describeRedis('a distributed breaker', () => {
  const redis = useRedis();
  const start = (size: number, options = {}, seed = 1) =>
    SimulatedFleet.start(
      redis,
      size,
      { circuitBreaker: { openDuration: '2s', distributed: true, ...options } },
      seed,
    );

  async function opened(size: number, options = {}, seed = 1) {
    const fleet = await start(size, options, seed);
    await fleet.fail(fleet.members[0], 10);
    await fleet.runUntil(fleet.allAre('open'));
    return fleet;
  }

  describe.each(SEEDS)('within 1 s (seed %i)', (seed) => {
    it('is tripped and reset by hand on 20 idle instances', async () => {
      const fleet = await start(20, {}, seed);
      fleet.members[3].breaker.trip();
      expect(await fleet.runUntil(fleet.allAre('open'))).toBeLessThan(1000);
      await fleet.run(3000);
      expect(tally(fleet.states)).toEqual({ open: 20 });

      fleet.members[7].breaker.reset();
      expect(await fleet.runUntil(fleet.allAre('closed'))).toBeLessThan(1000);
      for (const { events } of fleet.members) {
        expect(events).toEqual([
          { type: 'circuit-open', policy: 'dep', reason: 'manual' },
          { type: 'circuit-closed', policy: 'dep' },
        ]);
      }
    });

    it('opens on idle instances after its only user has', async () => {
      const fleet = await start(20, {}, seed);
      await fleet.fail(fleet.members[0], 10);
      expect(await fleet.runUntil(fleet.allAre('open'))).toBeLessThan(1000);
    });

    it('opens on the tenth failure of ten instances, and not on the ninth', async () => {
      const fleet = await start(12, {}, seed);
      for (const member of fleet.members.slice(0, 9)) await fleet.fail(member, 1);
      await fleet.run(2000);
      expect(tally(fleet.states)).toEqual({ closed: 12 });
      await fleet.fail(fleet.members[9], 1);
      expect(await fleet.runUntil(fleet.allAre('open'))).toBeLessThan(1000);
      expect(fleet.members.map(({ count }) => count('circuit-open'))).toEqual(Array(12).fill(1));
    });
  });

  it('opens when a success brings the calls up to minimumCalls', async () => {
    const fleet = await start(3);
    await fleet.fail(fleet.members[0], 5);
    await fleet.fail(fleet.members[1], 4);
    await fleet.run(1000);
    await fleet.finish(fleet.members[2].outcome());
    expect(await fleet.runUntil(fleet.allAre('open'))).toBeLessThan(1000);
  });

  it('adds up slow calls', async () => {
    const fleet = await start(5, { slowCall: { duration: 100 } });
    const slow = [...fleet.members, ...fleet.members].map((one) =>
      one.call(() => fleet.sleep(150)),
    );
    await fleet.finish(Promise.all(slow));
    await fleet.runUntil(fleet.allAre('open'), 1000);
    expect(fleet.members[0].events).toMatchObject([{ reason: 'slow-calls' }]);
  });

  it('adds up a window of calls', async () => {
    const fleet = await start(3, { window: { calls: 6 } });
    for (const member of fleet.members) await fleet.fail(member, 2);
    expect(await fleet.runUntil(fleet.allAre('open'))).toBeLessThan(1000);
  });

  it('opens in a fleet too large to be counted at each report', async () => {
    const fleet = await start(60);
    const outcomes = fleet.load(1, outage);
    await fleet.runUntil(fleet.allAre('open'), 2000);
    // By itself, each instance would have needed ten.
    expect(tally(outcomes.map(({ outcome }) => outcome)).down).toBeLessThan(120);
  });

  it('stays closed at a failure rate below the threshold', async () => {
    const fleet = await start(8, { minimumCalls: 40 });
    const outcomes = fleet.load(20, () => (fleet.random() < 0.2 ? outage() : undefined));
    await fleet.run(8000);
    expect(Object.keys(tally(outcomes.map(({ outcome }) => outcome))).sort()).toEqual([
      'down',
      'ok',
    ]);
  });

  it('makes no call wait for Redis while it is closed or open', async () => {
    const fleet = await start(3);
    const outcomes = fleet.load(50, () => undefined);
    await fleet.run(1000);
    fleet.members[0].breaker.trip();
    await fleet.run(1000);
    expect(tally(outcomes.map(({ outcome }) => outcome)).CIRCUIT_OPEN).toBeGreaterThan(50);
    expect(Math.max(...outcomes.map(({ tookMs }) => tookMs))).toBeLessThanOrEqual(1);
  });

  it('sends 2.5 commands a second beside the poll for live changes, whatever the traffic', async () => {
    const fleet = await start(2);
    fleet.load(500, () => undefined, [fleet.members[0]]);
    await fleet.run(1000);
    const before = fleet.members.map(({ wire }) => wire.commands);
    await fleet.run(4000);
    const polls = 2;
    const sent = fleet.members.map(({ wire }, index) => wire.commands - before[index] - polls);
    expect(sent).toEqual([10, 10]);
  });

  it('reaches an instance that starts later', async () => {
    const fleet = await start(1);
    fleet.members[0].breaker.trip();
    await fleet.run(5000);
    const late = await fleet.join();
    expect(await fleet.runUntil(() => late.breaker.state === 'open')).toBeLessThan(50);
  });

  it.each([
    ['decades behind', 1_000_000_000],
    ['decades ahead', 4_000_000_000_000],
  ])("keeps its cooldown when Redis's clock is %s", async (_, redisEpoch) => {
    const fleet = await start(0);
    fleet.redisEpoch = redisEpoch;
    const [first, second] = [await fleet.join(), await fleet.join()];
    await fleet.fail(first, 10);
    const ms = await fleet.runUntil(() => second.breaker.state === 'half-open');
    expect(Math.abs(ms - 2000)).toBeLessThan(30);
  });

  it.each([-3_600_000, 3_600_000])(
    "passes on orders after Redis's clock jumps by %i ms",
    async (ms) => {
      const fleet = await start(3);
      fleet.members[0].breaker.trip();
      await fleet.runUntil(fleet.allAre('open'));
      fleet.redisEpoch += ms;
      await fleet.run(1000);
      expect(tally(fleet.states)).toEqual({ open: 3 });
      fleet.members[1].breaker.reset();
      expect(await fleet.runUntil(fleet.allAre('closed'))).toBeLessThan(1000);
    },
  );

  describe('probing', () => {
    it.each(SEEDS)('sends one probe for the fleet in each cooldown (seed %i)', async (seed) => {
      const fleet = await opened(10, {}, seed);
      const probes: number[] = [];
      let isDown = true;
      fleet.load(30, async () => {
        probes.push(fleet.time);
        await fleet.sleep(50);
        if (isDown) await outage();
      });
      await fleet.runUntil(() => probes.length === 4);
      for (const [index, at] of probes.slice(1).entries()) {
        expect(at - probes[index]).toBeGreaterThanOrEqual(2000);
        expect(at - probes[index]).toBeLessThan(2300);
      }
      isDown = false;
      expect(await fleet.runUntil(fleet.allAre('closed'))).toBeLessThan(1000);
    });

    it('admits halfOpenMaxCalls in all, and closes once they have all passed', async () => {
      const fleet = await opened(6, { halfOpenMaxCalls: 3 });
      await fleet.runUntil(fleet.allAre('half-open'));
      const calls = fleet.members.map((member) => member.hold());
      await fleet.run(100);
      const [last, ...others] = calls.filter(({ started }) => started);
      expect(others).toHaveLength(2);
      for (const probe of others) probe.finish();
      await fleet.run(1000);
      expect(tally(fleet.states)).toEqual({ 'half-open': 6 });
      last.finish();
      await fleet.runUntil(fleet.allAre('closed'), 1000);
    });

    it('grows the cooldown for all, whoever probed', async () => {
      const fleet = await opened(3, { openDuration: { delay: '1s', factor: 2, maxDelay: '4s' } });
      const probes: number[] = [];
      fleet.load(50, () => (probes.push(fleet.time), outage()));
      await fleet.runUntil(() => probes.length === 4);
      const gaps = probes.slice(1).map((at, index) => Math.floor((at - probes[index]) / 1000));
      expect(gaps).toEqual([2, 4, 4]);
    });

    it('gives the probe of a dead instance to another after one cooldown', async () => {
      const fleet = await opened(2);
      const [dead, alive] = fleet.members;
      await fleet.runUntil(fleet.allAre('half-open'));
      const probe = dead.hold();
      await fleet.runUntil(() => probe.started);
      dead.wire.cut();
      fleet.load(50, () => undefined, [alive]);
      const ms = await fleet.runUntil(() => alive.breaker.state === 'closed');
      expect(ms).toBeGreaterThan(1900);
      expect(ms).toBeLessThan(2200);
      probe.finish();
    });

    it.each([0, 2, 50])('passes on a probe that is cancelled after %i ms', async (ms) => {
      const fleet = await opened(2);
      const [first, second] = fleet.members;
      await fleet.runUntil(fleet.allAre('half-open'));
      const caller = new AbortController();
      const probe = first.hold(caller.signal);
      await fleet.run(ms);
      caller.abort();
      await fleet.run(500);
      expect(probe.result.state).toBe('rejected');
      expect(await fleet.finish(second.outcome())).toBe('ok');
      probe.finish();
    });

    it('does not let a probe undo a trip by hand', async () => {
      const fleet = await opened(2);
      await fleet.runUntil(fleet.allAre('half-open'));
      const probe = fleet.members[0].hold();
      await fleet.runUntil(() => probe.started);
      fleet.members[1].breaker.trip();
      await fleet.run(10);
      probe.finish();
      await fleet.run(5000);
      expect(fleet.states).toEqual(['open', 'open']);
    });

    it('does not reopen on the failures from before it closed', async () => {
      const fleet = await start(4);
      for (const member of fleet.members) await fleet.fail(member, 3);
      await fleet.runUntil(fleet.allAre('half-open'));
      fleet.load(20, () => undefined);
      await fleet.run(3000);
      expect(fleet.members.map(({ count }) => count('circuit-open'))).toEqual([1, 1, 1, 1]);
      expect(tally(fleet.states)).toEqual({ closed: 4 });
    });
  });

  describe('with instances whose own network is broken', () => {
    /** They fail at once, and at many times the rate of all others together. */
    function breakNetworkOf(fleet: SimulatedFleet, count: number) {
      const healthy = fleet.members.slice(count);
      fleet.load(5, () => undefined, healthy);
      fleet.after(1000, () => fleet.load(300, outage, fleet.members.slice(0, count)));
      return () => healthy.reduce((sum, member) => sum + member.count('circuit-open'), 0);
    }

    it.each([2, 3, 10])('opens on that one alone, among %i', async (size) => {
      const fleet = await start(size);
      const openings = breakNetworkOf(fleet, 1);
      await fleet.run(8000);
      expect(fleet.members[0].count('circuit-open')).toBeGreaterThan(2);
      expect(openings()).toBe(0);
    });

    it('hears an instance whose last call has left the window', async () => {
      const fleet = await start(2, { window: '1s' });
      await fleet.finish(fleet.members[1].outcome());
      await fleet.run(3000);
      await fleet.fail(fleet.members[0], 10);
      await fleet.run(1500);
      expect(fleet.states).toEqual(['open', 'closed']);
    });

    it.each(SEEDS)(
      'is not reopened by those who fail first after a reset (seed %i)',
      async (seed) => {
        const fleet = await start(9, {}, seed);
        const openings = breakNetworkOf(fleet, 4);
        await fleet.run(2000);
        for (let reset = 0; reset < 3; reset++) {
          fleet.members[reset].breaker.reset();
          await fleet.run(1100);
        }
        expect(openings()).toBe(0);
      },
    );

    it('is not opened by the first to reach a Redis that lost its data', async () => {
      const fleet = await start(4);
      const openings = breakNetworkOf(fleet, 1);
      await fleet.run(2000);
      fleet.cut();
      await fleet.run(1000);
      await fleet.redis.flushall();
      fleet.members[0].wire.mend();
      await fleet.run(4000);
      fleet.mend();
      await fleet.run(8000);
      expect(openings()).toBe(0);
    });

    it('is not kept open by its probes, though it is first to ask', async () => {
      const fleet = await start(3);
      const [broken, ...healthy] = fleet.members;
      for (const member of fleet.members) await fleet.fail(member, 4);
      await fleet.runUntil(fleet.allAre('open'));
      fleet.load(500, outage, [broken]);
      fleet.load(1, () => undefined, healthy);
      const ms = await fleet.runUntil(() => healthy[0].breaker.state === 'closed');
      expect(ms).toBeLessThan(7000);
    });
  });
});
