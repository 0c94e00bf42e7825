import { describe, expect, it, jest } from '@jest/globals';
import { applyDecorators, Injectable } from '@nestjs/common';
import { currentCall, OutboundRateLimit, type OutboundRateLimitOptions } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, seededRandom, track } from '../support/async.js';

const tokens = { name: 'tokens', limit: 100, interval: '1s', cost: (cost) => cost } as const;
const tooMany = (seconds: string) =>
  Object.assign(new Error('slow down'), {
    status: 429,
    headers: new Headers({ 'retry-after': seconds }),
  });

async function quota(...limits: OutboundRateLimitOptions[]) {
  @Injectable()
  class Model {
    @applyDecorators(...limits.map((limit) => OutboundRateLimit(limit)))
    async ask(_cost: unknown, work: () => unknown) {
      return work();
    }
  }
  const booted = await bootService(Model);
  jest.useFakeTimers();
  const start = (cost: unknown, work = (): unknown => performance.now()) =>
    track(booted.service.ask(cost, work));
  const send = async (cost: unknown, work?: () => unknown) => {
    const call = start(cost, work);
    await advance();
    return call.error?.code ?? call.state;
  };
  return { ...booted, start, send };
}

describe('a quota by cost', () => {
  it('admits what fits, and frees it after the interval', async () => {
    const { send } = await quota(tokens);
    expect([await send(60), await send(50), await send('40'), await send(0)]).toEqual([
      'resolved',
      'RATE_LIMITED',
      'resolved',
      'resolved',
    ]);
    await advance(1000);
    expect(await send(100)).toBe('resolved');
  });

  it.each([
    [101, /costs 101.*is 100/],
    [NaN, /cost/],
    [-1, /cost/],
    [undefined, /cost/],
  ])('refuses a cost of %s at once, and says why', async (cost, reason) => {
    const { start } = await quota({ ...tokens, maxWait: '1h' });
    const call = start(cost);
    await advance();
    expect(call.error.message).toMatch(reason);
  });

  it.each([1, 2, 3])(
    'keeps every interval within the limit, and starves no large call (seed %i)',
    async (seed) => {
      const random = seededRandom(seed);
      const { start } = await quota({ ...tokens, maxWait: '2s' });
      const starts: { at: number; cost: number }[] = [];
      for (let n = 1; n <= 2000; n++) {
        const cost = n % 50 === 0 ? 90 : 1 + Math.floor(random() * 5);
        start(cost, () => starts.push({ at: performance.now(), cost }));
        await advance(10);
      }
      const within = (from: number) =>
        starts.reduce((sum, { at, cost }) => sum + (at >= from && at < from + 1000 ? cost : 0), 0);
      expect(Math.max(...starts.map(({ at }) => within(at)))).toBeLessThanOrEqual(100);
      expect(starts.filter(({ cost }) => cost === 90).length).toBeGreaterThanOrEqual(4);
    },
  );

  it('takes the real usage in place of the estimate', async () => {
    const { send } = await quota(tokens, { name: 'requests', limit: 9, interval: '1s' });
    await send(90, () => currentCall().reportCost(10));
    expect(await send(0, () => currentCall().reportCost(NaN))).toBe('resolved');
    await send(10, () => currentCall().reportCost(80, 'tokens'));
    expect([await send(11), await send(10)]).toEqual(['RATE_LIMITED', 'resolved']);
  });

  it('works beside one for requests, and a refusal by one uses nothing of the other', async () => {
    const { send } = await quota({ name: 'requests', limit: 2, interval: '1s' }, tokens);
    expect([await send(90), await send(90), await send(5), await send(1)]).toEqual([
      'resolved',
      'RATE_LIMITED',
      'resolved',
      'RATE_LIMITED',
    ]);
  });
});

describe('pauseOnRetryAfter', () => {
  it('holds back every caller for as long as one 429 asks', async () => {
    const { send, start, events } = await quota({
      ...tokens,
      maxWait: '5s',
      pauseOnRetryAfter: true,
    });
    const pausedAt = performance.now();
    await send(1, () => Promise.reject(tooMany('3')));
    const next = start(1);
    await advance(5000);
    expect((next.value as number) - pausedAt).toBe(3000);
    expect(events).toMatchObject([{ type: 'rate-limit-paused', pauseMs: 3000 }]);
  });

  it('is off by default', async () => {
    const { send } = await quota(tokens);
    await send(1, () => Promise.reject(tooMany('3')));
    expect(await send(1)).toBe('resolved');
  });
});
