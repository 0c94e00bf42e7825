import { expect, it } from '@jest/globals';
import { currentCall } from 'nestjs-ballast';
import { failure, track } from '../support/async.js';
import { describeRedis } from '../support/redis.js';
import { SimulatedFleet } from './simulated-fleet.js';
import { useRedis } from './support.js';

const mostWithin = (starts: number[], ms: number) =>
  Math.max(...starts.map((from) => starts.filter((at) => at >= from && at < from + ms).length));

describeRedis('a distributed rate limit', () => {
  const redis = useRedis();
  const start = (size: number, options = {}, seed = 1) =>
    SimulatedFleet.start(
      redis,
      size,
      { outboundRateLimit: { limit: 20, interval: '1s', distributed: true, ...options } },
      seed,
    );

  it.each([
    [0, 1],
    ['1.5s', 2],
  ])('keeps every interval within the limit, and uses it (maxWait %s)', async (maxWait, seed) => {
    const fleet = await start(5, { maxWait }, seed);
    const starts: number[] = [];
    fleet.load(20, () => starts.push(fleet.time));
    await fleet.run(10_000);
    // Redis spaces the turns; the way back to an instance takes up to 5 ms more or less.
    expect(mostWithin(starts, 994)).toBe(20);
    expect(starts.length).toBeGreaterThan(190);
  });

  it('does not start its backlog at once after a stall', async () => {
    const fleet = await start(2, { interval: 500, maxWait: '10s' });
    const starts: number[] = [];
    const calls = Array.from({ length: 100 }, (_, index) =>
      fleet.members[index % 2].outcome(() => starts.push(fleet.time)),
    );
    await fleet.run(100);
    fleet.stall(1500);
    expect(await fleet.finish(Promise.all(calls))).toEqual(Array(100).fill('ok'));
    expect(mostWithin(starts, 494)).toBe(20);
  });

  it('needs no room for a partition, as Redis remembers it', async () => {
    let partition = 0;
    const options = {
      limit: 1,
      interval: '1h',
      maxPartitions: 1,
      partitionBy: () => partition++ % 3,
    };
    const fleet = await start(1, options);
    const outcomes: string[] = [];
    while (outcomes.length < 6) outcomes.push(await fleet.finish(fleet.members[0].outcome()));
    expect(outcomes).toEqual([...Array(3).fill('ok'), ...Array(3).fill('RATE_LIMITED')]);
  });

  it('shares a quota by cost, with its corrections', async () => {
    let cost = 15;
    const fleet = await start(2, { interval: '1h', cost: () => cost });
    const ask = async (member: number, work?: () => unknown) => {
      const outcome = await fleet.finish(fleet.members[member].outcome(work));
      await fleet.run(1000);
      return outcome;
    };
    const outcomes = [await ask(0, () => currentCall().reportCost(4)), await ask(1), await ask(0)];
    cost = 1;
    outcomes.push(await ask(0), await ask(1));
    expect(outcomes).toEqual(['ok', 'ok', 'RATE_LIMITED', 'ok', 'RATE_LIMITED']);
  });

  it('keeps every interval within the limit when costs differ, and lets large calls through', async () => {
    const costs: number[] = [];
    const cost = () => (costs.push(fleet.random() < 0.05 ? 80 : 2), costs.at(-1));
    const fleet = await start(3, { limit: 100, maxWait: '2s', cost });
    const starts: { at: number; cost: number }[] = [];
    for (let n = 0; n < 300; n++) {
      void fleet.members[n % 3].outcome(() => starts.push({ at: fleet.time, cost: costs[n] }));
      await fleet.run(25);
    }
    const within = (from: number) =>
      starts.reduce((sum, { at, cost }) => sum + (at >= from && at < from + 994 ? cost : 0), 0);
    expect(Math.max(...starts.map(({ at }) => within(at)))).toBeLessThanOrEqual(100);
    expect(starts.filter((it) => it.cost === 80).length).toBeGreaterThanOrEqual(2);
  });

  it('pauses every instance after one 429', async () => {
    const fleet = await start(2, { pauseOnRetryAfter: true });
    const refusal = Object.assign(new Error('slow down'), {
      status: 429,
      headers: { 'retry-after': '2' },
    });
    await fleet.finish(fleet.members[0].outcome(() => Promise.reject(refusal)));
    await fleet.run(50);
    const paused = await fleet.finish(fleet.members[1].outcome());
    await fleet.run(2000);
    expect([paused, await fleet.finish(fleet.members[1].outcome())]).toEqual([
      'RATE_LIMITED',
      'ok',
    ]);
  });

  it('says when the next turn is', async () => {
    const fleet = await start(2, { limit: 1, interval: '10s' });
    await fleet.finish(fleet.members[0].outcome());
    await fleet.run(4000);
    const error = await fleet.finish(failure(fleet.members[1].call(() => undefined)));
    expect(error.code).toBe('RATE_LIMITED');
    expect(Math.abs(error.retryAfterMs - 6000)).toBeLessThan(15);
    expect(fleet.members[1].count('rate-limited')).toBe(1);
  });

  it('serves waiters in the order that they asked, across instances', async () => {
    const fleet = await start(3, { limit: 1, interval: 200, maxWait: '5s' });
    const order: number[] = [];
    for (let call = 0; call < 9; call++) {
      void fleet.members[call % 3].call(() => order.push(call));
      await fleet.run(10);
    }
    await fleet.run(2000);
    expect(order).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8]);
  });

  it.each([1, 100])('takes back the turn of a call cancelled after %i ms', async (ms) => {
    const fleet = await start(2, { limit: 1, maxWait: '1s' });
    const [first, second] = fleet.members;
    await fleet.finish(first.outcome());
    const caller = new AbortController();
    const cancelled = first.hold(caller.signal);
    await fleet.run(ms);
    caller.abort();
    await fleet.run(50);
    expect(await fleet.finish(second.outcome())).toBe('ok');
    expect(cancelled).toMatchObject({ started: false, result: { state: 'rejected' } });
  });

  it('books no turn that would come after the deadline', async () => {
    const fleet = await start(1, { limit: 1, maxWait: '1m' });
    const [member] = fleet.members;
    member.resilience.update('dep', { timeout: { total: 500 } });
    await fleet.finish(member.outcome());
    const refused = track(member.outcome());
    await fleet.run(20);
    expect(refused.value).toBe('RATE_LIMITED');
    await fleet.run(1000);
    expect(await fleet.finish(member.outcome())).toBe('ok');
  });

  it('asks Redis about once a second while the quota is spent', async () => {
    const fleet = await start(1, { limit: 1, interval: '1m' });
    const outcomes = fleet.load(100, () => undefined);
    await fleet.run(5000);
    expect(outcomes.length).toBeGreaterThan(400);
    expect(fleet.members[0].wire.commands).toBeLessThan(20);
  });

  it('follows a limit that is raised by update', async () => {
    const fleet = await start(1, { limit: 1, interval: '1h' });
    const [member] = fleet.members;
    await fleet.finish(member.outcome());
    member.resilience.update('dep', { outboundRateLimit: { limit: 2 } });
    expect(await fleet.finish(member.outcome())).toBe('ok');
    expect(await fleet.finish(member.outcome())).toBe('RATE_LIMITED');
  });
});
