import { describe, expect, it, jest } from '@jest/globals';
import { BulkheadFullError } from 'nestjs-ballast';
import { advance, deferred, delay, failure, never, track } from '../support/async.js';
import { limited } from './limited.js';

const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));

describe('@Bulkhead', () => {
  it('admits ten and queues none by default', async () => {
    const { service, pool, events } = await limited({});
    const calls = times(11, () => track(service.run(never)));
    await advance();
    expect(calls.filter(({ error }) => error instanceof BulkheadFullError)).toEqual([calls[10]]);
    expect({ ...pool }).toEqual({ active: 10, queued: 0, limit: 10 });
    expect(events).toMatchObject([{ type: 'bulkhead-rejected', policy: 'pool' }]);
  });

  it('serves its queue in order, and lets no newcomer past it', async () => {
    const { service } = await limited({ maxConcurrent: 1, maxQueue: 5 });
    const order: number[] = [];
    const join = (id: number) => service.run(() => (order.push(id), delay(1)));
    void join(0).then(() => join(4));
    [1, 2, 3].forEach(join);
    await advance(10);
    expect(order).toEqual([0, 1, 2, 3, 4]);
  });

  it('lets a cancelled waiter leave at once, and serves the next', async () => {
    const { service, pool } = await limited({ maxConcurrent: 1, maxQueue: 2 });
    const [a, b, c, caller] = [deferred(), jest.fn(), jest.fn(), new AbortController()] as const;
    track(service.run(() => a.promise));
    track(service.run(b, undefined, caller.signal));
    track(service.run(c));
    caller.abort();
    expect(pool.queued).toBe(1);
    a.resolve();
    await advance();
    expect([b.mock.calls.length, c.mock.calls.length, pool.active]).toEqual([0, 1, 0]);
  });

  it('turns a waiter away after queueTimeout', async () => {
    const { service, pool } = await limited({ maxConcurrent: 1, maxQueue: 1, queueTimeout: '1s' });
    const [, waiter] = times(2, () => track(service.run(never)));
    await advance(999);
    expect(waiter.state).toBe('pending');
    await advance(1);
    expect([waiter.error.code, pool.queued]).toEqual(['BULKHEAD_FULL', 0]);
  });

  it('bounds work that ignores its timeout', async () => {
    const { service, pool } = await limited({ maxConcurrent: 5, maxQueue: 50 });
    const calls = times(50, () => track(service.timed(service.busyFor(100))));
    await advance(1000);
    expect(calls.map(({ error }) => error.code)).toEqual(times(50, () => 'TIMEOUT'));
    expect([service.peak, pool.active, jest.getTimerCount()]).toEqual([5, 0, 0]);
  });

  it('takes a slot back after reclaimAfter, and only once', async () => {
    const { service, pool, events } = await limited({ maxConcurrent: 1, reclaimAfter: '1s' });
    track(service.timed(() => delay(5000)));
    await advance(1009);
    expect(pool.active).toBe(1);
    await advance(1);
    expect([pool.active, events.at(-1)!.type]).toEqual([0, 'bulkhead-reclaimed']);
    track(service.run(never));
    await advance(5000);
    expect(pool.active).toBe(1);
  });
});

describe('a nested call into the same bulkhead', () => {
  it.each([0, 100])(
    'never deadlocks, and stays within the limit (queue of %d)',
    async (maxQueue) => {
      const { service, pool } = await limited({ maxConcurrent: 2, maxQueue });
      const fanOut = (work: () => unknown) => () =>
        delay(0).then(() => Promise.all(times(3, () => service.run(work))));
      const calls = times(2, () => track(service.run(fanOut(fanOut(service.busyFor(10))))));
      await advance(200);
      expect(calls.map(({ state }) => state)).toEqual(['resolved', 'resolved']);
      expect([service.peak, pool.active, pool.queued]).toEqual([2, 0, 0]);
    },
  );

  it('keeps the slot when it outlives its caller', async () => {
    const { service, pool } = await limited({ maxConcurrent: 1 });
    await service.run(() => void times(2, () => service.run(service.busyFor(10))));
    await advance(19);
    expect(pool.active).toBe(1);
    await advance(1);
    expect([service.peak, pool.active]).toEqual([1, 0]);
  });

  it('cannot borrow from a caller that has finished', async () => {
    const { service } = await limited({ maxConcurrent: 1 });
    let late;
    await service.run(() => void delay(10).then(() => (late = track(service.run(never)))));
    track(service.run(never));
    await advance(10);
    expect(late.error.code).toBe('BULKHEAD_FULL');
  });
});

describe('@Priority', () => {
  it('orders the queue, and sheds the newest low call from a full one', async () => {
    const { service } = await limited({ maxConcurrent: 1, maxQueue: 3 });
    const order: string[] = [];
    const noting = (name: string) => () => (order.push(name), delay(1));
    const calls = [
      service.run(noting('first')),
      service.low(noting('low 1')),
      service.low(noting('low 2')),
      service.run(noting('normal')),
      service.critical(noting('critical')),
      service.low(noting('low 3')),
    ].map(track);
    await advance(10);
    expect(order).toEqual(['first', 'critical', 'normal', 'low 1']);
    expect([calls[2].error.code, calls[5].error.code]).toEqual(['BULKHEAD_FULL', 'BULKHEAD_FULL']);
  });
});

describe('partitions', () => {
  const partitionBy = (_work: unknown, tenant: string) => tenant;

  it('keep tenants apart', async () => {
    const { service, resilience } = await limited({ maxConcurrent: 1, partitionBy });
    track(service.run(never, 'a'));
    expect((await failure(service.run(never, 'a'))).code).toBe('BULKHEAD_FULL');
    expect(await service.run(() => 'ran', '__proto__')).toBe('ran');
    expect(resilience.bulkhead('pool', 'a').active).toBe(1);
    expect(() => resilience.bulkhead('pool')).toThrow(/has partitions/);
  });

  it('are bounded, drop the idle, and never forget the busy', async () => {
    const { service, resilience } = await limited({
      maxConcurrent: 1,
      partitionBy,
      maxPartitions: 3,
    });
    const held = () =>
      resilience
        .snapshot()
        .bulkheads.map(({ partition }) => partition)
        .sort();
    track(service.run(never, 'busy'));
    for (let tenant = 0; tenant < 100; tenant++) await service.run(() => 1, `t${tenant}`);
    expect(held()).toEqual(['busy', 't98', 't99']);
    for (const tenant of ['x', 'y']) track(service.run(never, tenant));
    expect((await failure(service.run(never, 'z'))).code).toBe('BULKHEAD_FULL');
    expect(held()).toEqual(['busy', 'x', 'y']);
  });
});
