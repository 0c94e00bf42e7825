import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { after, down, protect, up } from '../support/protect.js';
import { advance, never, track } from '../support/async.js';
import { limited } from './limited.js';

describe('a full bulkhead with no queue', () => {
  it('lets ten critical calls wait, for a second', async () => {
    const { service } = await limited({ maxConcurrent: 1 });
    track(service.run(never));
    const calls = Array.from({ length: 11 }, () => track(service.critical(never)));
    const waiting = () => calls.filter(({ state }) => state === 'pending').length;
    await advance(999);
    expect(waiting()).toBe(10);
    await advance(1);
    expect(waiting()).toBe(0);
  });

  it('lets none wait if it has only ever seen critical calls', async () => {
    const { service } = await limited({ maxConcurrent: 1 });
    track(service.critical(never));
    const second = track(service.critical(never));
    await advance();
    expect(second.error.code).toBe('BULKHEAD_FULL');
  });
});

describe('a bulkhead with a queue', () => {
  it('sheds a normal waiter for a critical call, and not for another normal one', async () => {
    const { service } = await limited({ maxConcurrent: 1, maxQueue: 1 });
    const [, waiter, late] = [
      track(service.run(never)),
      track(service.run(never)),
      track(service.run(never)),
    ];
    await advance(5000);
    expect([waiter.state, late.state]).toEqual(['pending', 'rejected']);
    const critical = track(service.critical(never));
    await advance(5000);
    expect([waiter.state, critical.state]).toEqual(['rejected', 'pending']);
  });

  it.each([0, 1])('of %d is saturated only when it and the slots are full', async (maxQueue) => {
    const { service, resilience } = await limited({ maxConcurrent: 2, maxQueue });
    const seen = Array.from(
      { length: 2 + maxQueue },
      () => (track(service.run(never)), resilience.snapshot().bulkheads[0].saturated),
    );
    expect(seen).toEqual([...Array(1 + maxQueue).fill(false), true]);
  });
});

describe('an adaptive limit', () => {
  const failing = (error: unknown) => after(100, () => Promise.reject(error));
  const timedOut = Object.assign(new Error('slow'), { code: 'ETIMEDOUT' });

  async function limitAfter(work: () => unknown) {
    const { start, resilience } = await protect({
      timeout: 200,
      bulkhead: { maxConcurrent: { min: 1, max: 100, initial: 20 }, reclaimAfter: 1 },
    });
    for (let call = 0; call < 200; call++) {
      start(work);
      await advance(5);
    }
    return resilience.snapshot().bulkheads[0].limit;
  }

  it.each([
    ['results', after(100, up)],
    ['permanent errors', failing(new NotFoundException())],
  ])('rises while %s come in good time', async (_, work) => {
    expect(await limitAfter(work)).toBeGreaterThan(20);
  });

  it.each([
    ['our timeouts', never],
    ["a client's own timeouts", failing(timedOut)],
  ])('falls with %s', async (_, work) => {
    expect(await limitAfter(work)).toBeLessThan(20);
  });

  it('learns nothing from failures', async () => {
    expect(await limitAfter(after(100, down))).toBe(20);
  });

  it('moves into the bounds of an update at once', async () => {
    const { send, resilience } = await protect({ bulkhead: { maxConcurrent: { max: 100 } } });
    await send(up);
    resilience.update('dep', { bulkhead: { maxConcurrent: { min: 1, max: 3 } } });
    expect(resilience.snapshot().bulkheads[0].limit).toBe(3);
  });
});

it.each([
  [3, 3],
  [{ min: 1, max: 5 }, 5],
])('gives a partition that has had no call the limit %j', async (maxConcurrent, limit) => {
  const { resilience } = await protect({ bulkhead: { maxConcurrent, partitionBy: String } });
  expect(resilience.bulkhead('dep', 'new').limit).toBe(limit);
});
