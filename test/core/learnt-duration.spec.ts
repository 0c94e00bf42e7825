import { expect, it } from '@jest/globals';
import { LearntDuration } from '../../lib/support/stats/learnt-duration.js';

const BOUNDS = { min: 1, max: 5000 };

it.each([
  [50, 20],
  [99, 100],
  [99.9, 1000],
])('leaves max for p%d with sample %d', (percentile, needed) => {
  const learnt = new LearntDuration({ percentile, ...BOUNDS });
  let samples = 0;
  for (; learnt.ms === BOUNDS.max && samples < 2000; samples++) learnt.record(10, samples);
  expect(samples).toBe(needed);
});

it('keeps what it has learnt while calls are rare, and follows new bounds at once', () => {
  const learnt = new LearntDuration({ percentile: 50, ...BOUNDS });
  for (let call = 0; call < 20; call++) learnt.record(100, call * 60_000);
  expect(learnt.ms).toBeLessThan(110);
  learnt.configure({ percentile: 50, ...BOUNDS, min: 300 });
  expect(learnt.ms).toBe(300);
});
