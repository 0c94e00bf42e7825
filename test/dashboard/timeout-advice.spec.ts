import { describe, expect, it } from '@jest/globals';
import { latencyView, misfits } from '../../lib/dashboard/timeout-advice.js';

const links = (settingsByKind: Record<string, Record<string, unknown>>) =>
  Object.entries(settingsByKind).map(([kind, settings]) => ({ kind, name: kind, settings }));

const retry = (jitter: string, attempts = 3) => ({
  retry: { attempts, backoff: { delay: 1000, factor: 2, maxDelay: 30_000, jitter } },
});
const attempt = (limit: unknown) => ({ attemptTimeout: { limit } });

describe('within a total of 6 s', () => {
  it.each([
    ['an equal attempt timeout', attempt(6000), {}],
    ['a longer one', { ...attempt(7000), ...retry('full') }, { attempt: 7000 }],
    ['attempts that just fit', { ...attempt(2000), ...retry('full') }, {}],
    ['attempts that do not', { ...attempt(2001), ...retry('full') }, { retries: 6003 }],
    ['fixed waits', { ...attempt(2000), ...retry('none') }, { retries: 9000 }],
    ['equal jitter', { ...attempt(2000), ...retry('equal') }, { retries: 7500 }],
    ['decorrelated jitter', { ...attempt(2000), ...retry('decorrelated') }, { retries: 8000 }],
    ['waits alone', retry('none', 4), { retries: 7000 }],
    ['a backoff function', { ...attempt(2000), retry: { attempts: 3, backoff: 'function' } }, {}],
    ['a billion attempts', { ...attempt(1), ...retry('full', 1e9) }, { retries: 1e9 }],
    ['a learnt timeout', { ...attempt({ min: 100, max: 5000 }), ...retry('full') }, {}],
    ['one that starts too long', attempt({ min: 100, max: 9000 }), { attempt: 9000 }],
    ['a queue timeout', { bulkhead: { queueTimeout: 8000 } }, { queue: 8000 }],
    ['a rate limit', { outboundRateLimit: { maxWait: 8000 } }, { 'rate-limit': 8000 }],
    ['a hedge', { hedge: { delay: 8000 } }, { hedge: 8000 }],
    ['a learnt hedge', { hedge: { delay: { percentile: 95 } } }, {}],
    ['an unknown link', { mystery: { limit: 1e9 } }, {}],
  ])('judges %s', (_name, stages, expected) => {
    const found = misfits(links({ totalTimeout: { limit: 6000 }, ...stages }));
    expect(Object.fromEntries(found.map(({ what, needsMs }) => [what, needsMs]))).toEqual(expected);
  });
});

it('flags nothing outside the total, or without one', () => {
  const outboundRateLimit = { maxWait: 8000 };
  expect(misfits(links({ outboundRateLimit, totalTimeout: { limit: 6000 } }))).toEqual([]);
  expect(misfits(links({ outboundRateLimit, ...attempt(9000) }))).toEqual([]);
});

describe('the suggested timeout', () => {
  const figures = (p99) => ({ p50: 0, p99, usualP99: p99, samples: 100, hasTimeouts: true });

  it.each([
    [0.02, {}, 100, undefined],
    [500, attempt(700), 1000, 'attempt'],
    [510, { totalTimeout: { limit: 9000 } }, 1500, 'total'],
    [510, { totalTimeout: { limit: 500 }, ...attempt(9000) }, 'cut-off', 'total'],
    [510, { totalTimeout: { limit: 900 } }, 900, 'total'],
    [510, attempt({ min: 10, max: 9000 }), 'learnt', 'learnt'],
  ])('for a p99 of %p ms under %j is %p', (p99, stages, suggestion, kind) => {
    const view = latencyView(links(stages), figures(p99), true);
    expect([view.suggestion, view.timeout?.kind]).toEqual([suggestion, kind]);
  });

  it('comes with a total that it fits in', () => {
    const stages = { totalTimeout: { limit: 2500 }, ...retry('full'), ...attempt(800) };
    expect(latencyView(links(stages), figures(510), true)).toMatchObject({
      suggestion: 1500,
      suggestedTotal: 5000,
    });
  });

  it('is not called cut off while nothing times out', () => {
    const view = latencyView(links(attempt(800)), { ...figures(819), hasTimeouts: false }, true);
    expect(view).toMatchObject({ p99: 800, suggestion: 2000 });
  });
});
