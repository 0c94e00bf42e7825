import { describe, expect, it, jest } from '@jest/globals';
import { currentCall, Hedge } from 'nestjs-ballast';
import { Observable, timer } from 'rxjs';
import { after, down, protect, up } from '../support/protect.js';
import { advance, never } from '../support/async.js';

const hedgesIn = (events) => events.filter(({ type }) => type === 'hedge').length;

describe('no hedge starts', () => {
  it('once the breaker has opened', async () => {
    const { start, events, resilience } = await protect({ hedge: 50, circuitBreaker: true });
    start(never);
    resilience.circuitBreaker('dep').trip();
    await advance(100);
    expect(hedgesIn(events)).toBe(0);
  });

  it('for a stream that has begun to emit', async () => {
    let runs = 0;
    class Feed {
      @Hedge(50)
      watch(): Observable<number> {
        runs++;
        return timer(10, 10);
      }
    }
    jest.useFakeTimers();
    const subscription = new Feed().watch().subscribe();
    await advance(200);
    subscription.unsubscribe();
    expect(runs).toBe(1);
  });

  it('by a fixed delay that an update has replaced with one not yet learnt', async () => {
    const { start, send, events, resilience } = await protect({ hedge: 50 });
    await send(up);
    resilience.update('dep', { hedge: { delay: { percentile: 95 } } });
    start(after(500, up));
    await advance(500);
    expect(hedgesIn(events)).toBe(0);
  });
});

it('applies new bounds to a delay that it has learnt', async () => {
  const { start, send, events, resilience } = await protect({ hedge: { delay: { max: 100 } } });
  await send(up, 30);
  resilience.update('dep', { hedge: { delay: { min: 60, max: 100 } } });
  start(never);
  await advance(59);
  expect(hedgesIn(events)).toBe(0);
  await advance(1);
  expect(hedgesIn(events)).toBe(1);
});

it('tells the loser why, and leaves the winner alone', async () => {
  const { start } = await protect({ hedge: 50 });
  const signals: AbortSignal[] = [];
  start(() => (signals.push(currentCall().signal) === 1 ? never() : 'ok'));
  await advance(50);
  expect(signals.map(({ reason }) => reason?.message)).toEqual([
    'Another attempt answered first',
    undefined,
  ]);
});

it('reports the failure of an attempt that ran, over a later hedge that was shed', async () => {
  const { start } = await protect({
    hedge: 10,
    outboundRateLimit: { limit: 2, interval: '1m' },
    bulkhead: { maxConcurrent: 1, maxQueue: 2, queueTimeout: 100 },
  });
  const call = start(after(50, down));
  start(never);
  await advance(200);
  expect(call.error).toEqual(new Error('down'));
});
