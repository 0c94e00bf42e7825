import { expect, it } from '@jest/globals';
import { deferred, track } from '../support/async.js';
import { describeRedis } from '../support/redis.js';
import { SimulatedFleet } from './simulated-fleet.js';
import { tally, useRedis } from './support.js';

describeRedis('a distributed bulkhead', () => {
  const redis = useRedis();
  const start = (size: number, options = {}, seed = 1) =>
    SimulatedFleet.start(
      redis,
      size,
      { bulkhead: { maxConcurrent: 1, distributed: true, ...options } },
      seed,
    );

  function gauge(fleet: SimulatedFleet, meanMs: number) {
    const seen = { running: 0, peak: 0, busyMs: 0 };
    const work = async () => {
      const ms = fleet.exponential(meanMs);
      seen.peak = Math.max(seen.peak, ++seen.running);
      await fleet.sleep(ms);
      seen.running--;
      seen.busyMs += ms;
    };
    return Object.assign(seen, { work });
  }

  it.each([
    [0, 1],
    [5, 2],
  ])('never passes the limit under overload (maxQueue %i, seed %i)', async (maxQueue, seed) => {
    const fleet = await start(5, { maxConcurrent: 8, maxQueue }, seed);
    const seen = gauge(fleet, 200);
    const outcomes = fleet.load(24, seen.work);
    await fleet.run(10_000);
    expect(seen.peak).toBe(8);
    expect(seen.busyMs / (8 * 10_000)).toBeGreaterThan(0.8);
    for (const member of fleet.members) {
      const own = outcomes.filter((each) => each.member === member);
      const counts = tally(own.map(({ outcome }) => outcome));
      expect(counts).toEqual({
        ok: expect.any(Number),
        BULKHEAD_FULL: member.count('bulkhead-rejected'),
      });
      expect(counts.ok).toBeGreaterThan(35);
    }
  });

  it('gets back the slots of a dead instance within 5 s', async () => {
    const fleet = await start(2, { maxConcurrent: 3, maxQueue: 3 });
    const [dead, alive] = fleet.members;
    const lost = [dead.hold(), dead.hold(), dead.hold()];
    await fleet.run(1500);
    dead.wire.cut();
    const waiting = [alive.hold(), alive.hold(), alive.hold()];
    const ms = await fleet.runUntil(() => waiting.every(({ started }) => started));
    expect(ms).toBeGreaterThan(4000);
    expect(ms).toBeLessThan(5100);
    for (const call of [...lost, ...waiting]) call.finish();
  });

  it('leaves a live instance its slot for as long as the work takes', async () => {
    const fleet = await start(2);
    const long = fleet.members[0].hold();
    await fleet.run(20_000);
    expect(await fleet.finish(fleet.members[1].outcome())).toBe('BULKHEAD_FULL');
    long.fail(new Error('at last'));
    await fleet.run(20);
    expect(await fleet.finish(fleet.members[1].outcome())).toBe('ok');
  });

  it('keeps the slot of a timed-out attempt until reclaimAfter', async () => {
    const fleet = await start(2, { reclaimAfter: '2s' });
    const [first, second] = fleet.members;
    first.resilience.update('dep', { timeout: 100 });
    const deaf = first.hold();
    await fleet.run(1000);
    expect(deaf.result.error.code).toBe('TIMEOUT');
    expect(await fleet.finish(second.outcome())).toBe('BULKHEAD_FULL');
    await fleet.run(1200);
    expect(await fleet.finish(second.outcome())).toBe('ok');
    deaf.finish();
  });

  it('queues maxQueue calls on each instance, in order, and sheds the rest', async () => {
    const fleet = await start(2, { maxConcurrent: 2, maxQueue: 3 });
    const [first, second] = fleet.members;
    const held = [first.hold(), first.hold()];
    await fleet.run(20);
    const order: number[] = [];
    const calls = [0, 1, 2, 3, 4].map((call) => track(second.outcome(() => order.push(call))));
    await fleet.run(100);
    expect(calls.map(({ value }) => value)).toEqual([
      ...Array(3).fill(undefined),
      ...Array(2).fill('BULKHEAD_FULL'),
    ]);
    held[0].finish();
    await fleet.run(200);
    expect(order).toEqual([0, 1, 2]);
    held[1].finish();
  });

  it('ends a wait at queueTimeout', async () => {
    const fleet = await start(2, { maxQueue: 1, queueTimeout: 300 });
    const held = fleet.members[0].hold();
    await fleet.run(20);
    const waiting = track(fleet.members[1].outcome());
    expect(Math.abs((await fleet.runUntil(() => waiting.value)) - 300)).toBeLessThan(3);
    expect(waiting.value).toBe('BULKHEAD_FULL');
    held.finish();
  });

  it('does not let a busy instance starve a quiet one', async () => {
    const fleet = await start(2, { maxQueue: 50 });
    const [busy, quiet] = fleet.members;
    fleet.load(100, () => fleet.sleep(50), [busy]);
    await fleet.run(1000);
    const waiting = track(quiet.outcome());
    expect(await fleet.runUntil(() => waiting.value === 'ok')).toBeLessThan(500);
  });

  it('leaks no slot when a call is cancelled while Redis grants it', async () => {
    const fleet = await start(2);
    const caller = new AbortController();
    const cancelled = fleet.members[0].hold(caller.signal);
    await fleet.run(1);
    caller.abort();
    await fleet.run(30);
    expect(cancelled).toMatchObject({ started: false, result: { state: 'rejected' } });
    expect(await fleet.finish(fleet.members[1].outcome())).toBe('ok');
  });

  it('does not deadlock on nested calls when their callers hold every slot', async () => {
    const fleet = await start(2, { maxConcurrent: 2 });
    const seen = gauge(fleet, 30);
    const bothAreIn = deferred();
    const parents = fleet.members.map(({ call }) =>
      call(async () => {
        await bothAreIn.promise;
        return Promise.all([call(seen.work), call(seen.work), call(seen.work)]);
      }),
    );
    await fleet.run(20);
    bothAreIn.resolve();
    expect((await fleet.finish(Promise.all(parents))).flat()).toHaveLength(6);
    expect(seen.peak).toBe(2);
  });

  it('shares one round trip between the calls of a burst', async () => {
    const fleet = await start(1, { maxConcurrent: 100 });
    const [member] = fleet.members;
    const before = member.wire.commands;
    const calls = Array.from({ length: 100 }, () => member.hold());
    await fleet.runUntil(() => calls.every(({ started }) => started));
    expect(member.wire.commands - before).toBe(1);
    for (const call of calls) call.finish();
  });
});
