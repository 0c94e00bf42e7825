import { describe, expect, it } from '@jest/globals';
import { track } from '../support/async.js';
import { describeRedis } from '../support/redis.js';
import { SimulatedFleet } from './simulated-fleet.js';
import { outage, type Preset, tally, useRedis } from './support.js';

const distributed = true;
const EVERYTHING = {
  circuitBreaker: { distributed, openDuration: '2s' },
  outboundRateLimit: { distributed, limit: 1000, interval: '1s' },
  bulkhead: { distributed, maxConcurrent: 100 },
};
const BREAKER = { circuitBreaker: EVERYTHING.circuitBreaker };

describeRedis('while Redis does not answer', () => {
  const redis = useRedis();
  const start = (size: number, dep: Preset, seed = 1) =>
    SimulatedFleet.start(redis, size, dep, seed);

  it.each([1, 2, 3])('calls go on after one wait at most (seed %i)', async (seed) => {
    const fleet = await start(3, EVERYTHING, seed);
    const outcomes = fleet.load(20, () => undefined);
    await fleet.run(500);
    const cutAt = fleet.time;
    fleet.cut();
    await fleet.run(12_000);

    expect(Object.keys(tally(outcomes.map(({ outcome }) => outcome)))).toEqual(['ok']);
    const longest = (calls: typeof outcomes) => Math.max(...calls.map(({ tookMs }) => tookMs));
    expect(longest(outcomes)).toBeGreaterThan(240);
    expect(longest(outcomes)).toBeLessThan(275);
    expect(longest(outcomes.filter(({ at }) => at > cutAt + 1000))).toBeLessThanOrEqual(1);
  });

  it('an idle instance says so once, piles up few commands, and resumes', async () => {
    const fleet = await start(1, { bulkhead: EVERYTHING.bulkhead });
    const [{ events, wire }] = fleet.members;
    fleet.cut();
    await fleet.runUntil(() => events.length > 0, 2500);
    await fleet.run(30_000);
    expect(wire.held.length).toBeLessThan(10);
    fleet.mend();
    await fleet.run(1100);
    expect(events).toEqual([
      {
        type: 'distributed-state-lost',
        policy: 'distributedState',
        error: new Error('no answer in 250 ms'),
      },
      { type: 'distributed-state-restored', policy: 'distributedState' },
    ]);
  });

  it('a rate limit holds for each instance, counting what it had used', async () => {
    const fleet = await start(2, { outboundRateLimit: { distributed, limit: 5, interval: '1m' } });
    const [first, second] = fleet.members;
    const burst = async (member, length) =>
      tally(await fleet.finish(Promise.all(Array.from({ length }, () => member.outcome()))));
    await burst(first, 3);
    fleet.cut();
    expect(await burst(first, 10)).toEqual({ ok: 2, RATE_LIMITED: 8 });
    expect(await burst(second, 10)).toEqual({ ok: 5, RATE_LIMITED: 5 });
  });

  it('a bulkhead holds for each instance, and counts that work once Redis is back', async () => {
    const fleet = await start(2, { bulkhead: { distributed, maxConcurrent: 2 } });
    const [first, second] = fleet.members;
    fleet.cut();
    const calls = [first.hold(), first.hold(), first.hold()];
    await fleet.run(8000);
    expect(calls.map(({ started }) => started)).toEqual([true, true, false]);
    await fleet.redis.flushall();
    for (const { wire } of fleet.members) wire.held.length = 0;
    fleet.mend();
    await fleet.run(7500);
    expect(await fleet.finish(second.outcome())).toBe('BULKHEAD_FULL');
    for (const call of calls) call.finish();
    await fleet.run(50);
    expect(await fleet.finish(second.outcome())).toBe('ok');
  });

  it('an instance that gets no answers still frees its slots for the others, and says so once', async () => {
    const fleet = await start(2, { bulkhead: { distributed, maxConcurrent: 1 } });
    const [first, second] = fleet.members;
    first.wire.isDeaf = true;
    expect(await fleet.finish(first.outcome())).toBe('ok');
    await fleet.run(20);
    expect(await fleet.finish(second.outcome())).toBe('ok');

    const { commands } = first.wire;
    const outcomes = fleet.load(100, () => undefined, [first]);
    await fleet.run(500);
    expect(outcomes.length).toBeGreaterThan(20);
    expect(first.wire.commands - commands).toBeLessThanOrEqual(2);
  });

  describe('a breaker', () => {
    it('opens, probes and closes by itself', async () => {
      const fleet = await start(2, BREAKER);
      fleet.cut();
      await fleet.fail(fleet.members[0], 10);
      await fleet.run(1500);
      expect(fleet.states).toEqual(['open', 'closed']);
      await fleet.run(600);
      expect(await fleet.finish(fleet.members[0].outcome())).toBe('ok');
      expect(fleet.states).toEqual(['closed', 'closed']);
    });

    it('lets a probe go after one wait, and tells the fleet later that it passed', async () => {
      const fleet = await start(2, BREAKER);
      await fleet.fail(fleet.members[0], 10);
      await fleet.runUntil(fleet.allAre('half-open'));
      fleet.cut();
      const probe = track(fleet.members[1].outcome());
      expect(await fleet.runUntil(() => probe.value === 'ok')).toBeLessThan(260);
      await fleet.run(3000);
      expect(fleet.states).toEqual(['half-open', 'closed']);
      fleet.mend();
      await fleet.runUntil(fleet.allAre('closed'), 2500);
    });

    it('passes on a trip by hand when Redis is back', async () => {
      const fleet = await start(3, BREAKER);
      fleet.cut();
      await fleet.run(1000);
      fleet.members[0].breaker.trip();
      await fleet.run(3000);
      expect(fleet.states).toEqual(['open', 'closed', 'closed']);
      fleet.mend();
      expect(await fleet.runUntil(fleet.allAre('open'))).toBeLessThan(2500);
    });

    it('catches up with a reset that it missed', async () => {
      const fleet = await start(2, BREAKER);
      const [first, second] = fleet.members;
      first.breaker.trip();
      await fleet.runUntil(fleet.allAre('open'));
      second.wire.cut();
      first.breaker.reset();
      await fleet.run(3000);
      expect(fleet.states).toEqual(['closed', 'open']);
      second.wire.mend();
      await fleet.runUntil(fleet.allAre('closed'), 2000);
    });

    it('is not opened for all by an instance that lost Redis with the dependency', async () => {
      const fleet = await start(3, BREAKER);
      const [broken, ...healthy] = fleet.members;
      fleet.load(5, () => undefined, healthy);
      broken.wire.cut();
      fleet.load(50, outage, [broken]);
      await fleet.run(3000);
      broken.wire.mend();
      await fleet.run(3000);
      expect(broken.count('distributed-state-restored')).toBe(1);
      expect(healthy.map(({ events }) => events)).toEqual([[], []]);
    });
  });
});

describeRedis('while Redis is slow', () => {
  const redis = useRedis();
  const QUOTA = { outboundRateLimit: { distributed, limit: 50, interval: '1m' } };

  /** Two instances make 100 calls each at once, and Redis takes 5 ms over each. */
  async function backlog() {
    const fleet = await SimulatedFleet.start(redis, 2, QUOTA);
    for (const member of fleet.members) await fleet.finish(member.outcome());
    const calls = fleet.members.flatMap((member) => {
      member.wire.answerGapMs = 5;
      return Array.from({ length: 100 }, () => member.outcome());
    });
    return { fleet, outcomes: Promise.all(calls) };
  }

  it('a burst that takes longer than the timeout to answer keeps to the limit', async () => {
    const { fleet, outcomes } = await backlog();
    const startedAt = fleet.time;
    expect(tally(await fleet.finish(outcomes))).toEqual({ ok: 48, RATE_LIMITED: 152 });
    expect(fleet.time - startedAt).toBeGreaterThan(450);
    const types = fleet.members.flatMap(({ events }) => events.map(({ type }) => type));
    expect(types).not.toContain('distributed-state-lost');
  });

  it('a burst goes on one timeout after its last answer', async () => {
    const { fleet, outcomes } = await backlog();
    await fleet.run(300);
    for (const { wire } of fleet.members) wire.isDeaf = true;
    const silentAt = fleet.time;
    await fleet.finish(outcomes);
    expect(fleet.time - silentAt).toBeGreaterThan(240);
    expect(fleet.time - silentAt).toBeLessThan(260);
  });

  it('steady answers do not hide a delay that creeps past the timeout', async () => {
    const fleet = await SimulatedFleet.start(redis, 1, {
      outboundRateLimit: EVERYTHING.outboundRateLimit,
    });
    const startedAt = fleet.time;
    fleet.latencyMs = () => 1 + Math.floor((fleet.time - startedAt) / 10);
    const outcomes = fleet.load(100, () => undefined);
    await fleet.run(3000);
    expect(fleet.members[0].events.map(({ type }) => type)).toEqual(['distributed-state-lost']);
    expect(Math.max(...outcomes.map(({ tookMs }) => tookMs))).toBeLessThan(325);
  });
});
