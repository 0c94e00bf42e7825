import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { SlidingSum } from '../../lib/support/stats/sliding-sum.js';

it('holds all of the last 95% of its window, and nothing from before it', () => {
  const step = fc.tuple(fc.constantFrom(0, 1, 49, 50, 70, 400, 949, 1000, 5000), fc.nat(9));
  const holds = fc.property(fc.array(step, { maxLength: 60, size: 'max' }), (steps) => {
    const sum = new SlidingSum(1000);
    const added: [number, number][] = [];
    let time = 7;
    const within = (ms: number) =>
      added.reduce((total, [at, amount]) => total + (time - at < ms ? amount : 0), 0);
    for (const [gapMs, amount] of steps) {
      added.push([(time += gapMs), amount]);
      const total = sum.add(amount, time);
      expect(total).toBeGreaterThanOrEqual(within(950));
      expect(total).toBeLessThanOrEqual(within(1000));
    }
  });
  fc.assert(holds, { seed: 1, numRuns: 50 });
});
