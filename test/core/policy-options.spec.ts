import { expect, it } from '@jest/globals';
import { Bulkhead, CircuitBreaker, Fallback, HedgePolicy, Retry } from 'nestjs-ballast';
import { RetryPolicy, TimeoutPolicy } from 'nestjs-ballast';
import { bootService } from '../support/app.js';

const retry = (options) => () => new RetryPolicy(options);
const learnt = (options) => () => new TimeoutPolicy({ max: '1s', ...options });
const decorated = (decorator: () => MethodDecorator) => () => {
  class Service {
    @decorator()
    async run() {}
  }
  return bootService(Service);
};
const labelled = (label) => decorated(() => Fallback({ value: undefined }, { label }) as never);

it.each<[string, () => unknown, RegExp]>([
  ['a budget that looks like a ratio', retry({ budget: { percent: 0.1 } }), /write 10, not 0.1/],
  ['a budget over 1,000%', retry({ budget: { percent: 1001 } }), /budget.percent/],
  ['a negative floor', retry({ budget: { minPerSecond: -1 } }), /budget.minPerSecond/],
  ['a backoff that shrinks', retry({ backoff: { factor: 0.5 } }), /backoff.factor/],
  ['a delay over the default cap', retry({ backoff: { delay: 30_001 } }), /Raise that too/],
  ['a multiplier under 1', learnt({ multiplier: 0.9 }), /multiplier/],
  ['timeout bounds the wrong way round', learnt({ min: '2s' }), /min/],
  ['hedge bounds the wrong way round', () => new HedgePolicy({ delay: { min: 9, max: 5 } }), /min/],
  ['a blank label', labelled('  '), /label/],
  ['a label that is too long', labelled('x'.repeat(101)), /label/],
  ['a label that cannot be encoded', labelled('a\ud800'), /label/],
  ['a label that is no text', labelled(7), /label/],
  [
    'an adaptive limit for a fleet',
    decorated(() => Bulkhead({ maxConcurrent: { max: 5 }, distributed: true })),
    /adapt/,
  ],
  [
    'a critical breaker for a fleet',
    decorated(() => CircuitBreaker({ critical: true, distributed: true })),
    /critical/,
  ],
])('refuses %s', async (_, build, message) => {
  await expect(Promise.resolve().then(build)).rejects.toThrow(message);
});

it.each<[string, () => unknown]>([
  ['no share of extra attempts', retry({ budget: { percent: 0 } })],
  ['the least share', retry({ budget: { percent: 1 } })],
  ['the greatest share', retry({ budget: { percent: 1000 } })],
  ['a delay at the default cap', retry({ backoff: { delay: '30s' } })],
  ["a delay over the user's own cap", retry({ backoff: { delay: '2s', maxDelay: '1s' } })],
  ['a multiplier of 1', learnt({ multiplier: 1 })],
  ['a critical breaker', decorated(() => CircuitBreaker({ critical: true }))],
  ['a single attempt', decorated(() => Retry(1))],
])('accepts %s', async (_, build) => {
  await expect(Promise.resolve().then(build)).resolves.toBeDefined();
});
