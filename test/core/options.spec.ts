import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { MAX_TIMER_MS } from '../../lib/core/clock.js';
import { LatencyHistogram } from '../../lib/core/latency-histogram.js';
import { duration, parse } from '../../lib/core/options.js';

const read = (input: unknown) => parse(duration, input, 'here');
const seeded = { seed: 7, numRuns: 500 };

describe('a duration', () => {
  it.each([
    [2000, 2000],
    ['2000', 2000],
    ['2s', 2000],
    ['1.5 s', 1500],
    ['2 Seconds', 2000],
    [' 250ms\r\n', 250],
    ['2\u00a0min', 120_000],
    ['.5h', 1_800_000],
  ])('reads %j', (input, ms) => {
    expect(read(input)).toBe(ms);
  });

  it.each([
    2 ** 31,
    Infinity,
    NaN,
    -1,
    0,
    '',
    ' ',
    '-2s',
    '1,5 s',
    '1m30s',
    'soon',
    '25d',
    null,
    true,
    ['2s'],
    '1'.repeat(200),
  ])('refuses %j, and shows it', (input) => {
    expect(() => read(input)).toThrow(/^here: its argument must be a duration .* but is /);
  });

  it('is what its number and unit say, however it is spaced or capitalised', () => {
    const unit = fc.constantFrom<[string, number]>(
      ['ms', 1],
      ['S', 1000],
      ['sec', 1000],
      ['Minutes', 60_000],
    );
    const space = fc.constantFrom('', ' ', '  ', '\t');
    fc.assert(
      fc.property(
        fc.integer({ min: 1, max: 30_000 }),
        unit,
        space,
        space,
        (count, [name, ms], pad, gap) => {
          expect(read(`${pad}${count}${gap}${name}${pad}`)).toBe(count * ms);
        },
      ),
      seeded,
    );
  });

  it('is never one that a timer would get wrong', () => {
    fc.assert(
      fc.property(
        fc.oneof(fc.anything(), fc.stringMatching(/^-?[\d.e]{0,12} ?[mshdwy]{0,2}$/)),
        (input) => {
          let outcome;
          try {
            outcome = read(input);
          } catch (error: any) {
            outcome = error.name;
          }
          expect(
            outcome === 'ResilienceConfigError' || (outcome >= 1 && outcome <= MAX_TIMER_MS),
          ).toBe(true);
        },
      ),
      seeded,
    );
  });
});

describe('the latency histogram', () => {
  it('gives each percentile at most 6.25% too high', () => {
    const samples = fc.array(fc.double({ min: 0.1, max: 1e6, noNaN: true }), { minLength: 1 });
    fc.assert(
      fc.property(samples, fc.integer({ min: 1, max: 100 }), (latencies, percent) => {
        const histogram = new LatencyHistogram(1000);
        for (const ms of latencies) histogram.record(ms, 0);
        const exact = latencies.toSorted((a, b) => a - b)[
          Math.ceil((latencies.length * percent) / 100) - 1
        ];
        expect(histogram.percentile(percent)! / exact).toBeGreaterThanOrEqual(0.9999);
        expect(histogram.percentile(percent)! / exact).toBeLessThanOrEqual(1.0626);
      }),
      seeded,
    );
  });

  it('forgets what is two generations old', () => {
    const histogram = new LatencyHistogram(1000);
    [
      [500, 0],
      [5, 1000],
      [5, 2000],
    ].forEach(([ms, time]) => histogram.record(ms, time));
    expect(histogram.percentile(100)).toBeLessThan(6);
  });
});
