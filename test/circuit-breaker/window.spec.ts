import { describe, expect, it, jest } from '@jest/globals';
import { advance, never } from '../support/async.js';
import { after, down, halfOpen, protect, up } from '../support/protect.js';

it('judges slow calls by their share of those still in the window', async () => {
  const { send, state } = await protect({
    circuitBreaker: { window: { calls: 4 }, minimumCalls: 4, slowCall: { duration: 10 } },
  });
  const slow = async () => {
    await send(after(20, up));
    await advance(20);
  };
  await slow();
  await send(up, 4);
  await slow();
  expect(state()).toBe('closed');
  await slow();
  expect(state()).toBe('open');
});

it('keeps the calls of a time window through an update of its threshold', async () => {
  const { send, state, resilience } = await protect({ circuitBreaker: { minimumCalls: 2 } });
  await send(up, 10);
  resilience.update('dep', { circuitBreaker: { failureRateThreshold: 40 } });
  await send(down, 6);
  expect(state()).toBe('closed');
  await send(down);
  expect(state()).toBe('open');
});

it('follows the length of window that an update gives it', async () => {
  const { send, state, resilience } = await protect({ circuitBreaker: { minimumCalls: 2 } });
  await send(up, 10);
  resilience.update('dep', { circuitBreaker: { window: '1s' } });
  await advance(2000);
  await send(down, 2);
  expect(state()).toBe('open');
});

it('does not count our own refusals, whatever recordIf says', async () => {
  const { send, state } = await protect({
    circuitBreaker: { minimumCalls: 1, recordIf: () => true },
    bulkhead: 1,
  });
  await send(never, 3);
  expect(state()).toBe('closed');
});

describe('while probing', () => {
  it('a probe that has passed keeps its place, and so does one that is out', async () => {
    const { send } = await halfOpen({ halfOpenMaxCalls: 2 }, 30_000);
    await send(never);
    await send(up);
    expect((await send(up)).error.code).toBe('CIRCUIT_OPEN');
  });

  it('callers are told to come back in a second', async () => {
    const { send } = await halfOpen({ halfOpenMaxCalls: 1 }, 30_000);
    expect((await send(never, 2)).error.retryAfterMs).toBe(1000);
  });
});

it('stays open when another partition finds no room, and keeps no timer once it is reset', async () => {
  const partitionBy = (_work, tenant) => tenant;
  const { send, resilience, runs } = await protect({
    circuitBreaker: { minimumCalls: 1, partitionBy, maxPartitions: 1 },
  });
  await send(down, 1, 'a');
  await send(down, 2, 'b');
  expect([(await send(down, 1, 'a')).error.code, runs()]).toEqual(['CIRCUIT_OPEN', 3]);
  expect(() => resilience.circuitBreaker('dep', 'b').trip()).toThrow('maxPartitions');
  expect(jest.getTimerCount()).toBe(1);
  resilience.circuitBreaker('dep', 'a').reset();
  expect(jest.getTimerCount()).toBe(0);
});
