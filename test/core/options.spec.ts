import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { MAX_TIMER_MS } from '../../lib/core/clock.js';
import { LatencyHistogram } from '../../lib/support/stats/latency-histogram.js';
import { percentile } from '../../lib/support/stats/learnt-duration.js';
import {
  callback,
  duration,
  flag,
  name,
  oneOf,
  parse,
  percent,
  wholeNumber,
} from '../../lib/support/options.js';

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

describe('an option', () => {
  const schemas = {
    count: wholeNumber(1, 100),
    choice: oneOf('full', 'none'),
    callback: callback(),
    ...{ duration, flag, name, percent, percentile },
  };
  const as = (kind: string, input: unknown) => parse(schemas[kind], input, 'here');

  it.each<[string, unknown, unknown]>([
    ['count', ' 100 ', 100],
    ['percent', '12.50', 12.5],
    ['percent', 100, 100],
    ['percentile', 50, 50],
    ['percentile', 99.99, 99.99],
    ['duration', MAX_TIMER_MS, MAX_TIMER_MS],
    ['flag', ' TRUE ', true],
    ['flag', 'False', false],
    ['choice', ' Full ', 'full'],
    ['name', 'x'.repeat(200), 'x'.repeat(200)],
  ])('that is a %s reads %j', (kind, input, value) => expect(as(kind, input)).toBe(value));

  it.each<[string, unknown]>([
    ...[101, '0x10', '1e1', [5], true].map((input): [string, unknown] => ['count', input]),
    ...[49.9, 0.99, 100].map((input): [string, unknown] => ['percentile', input]),
    ...['yes', 1, ''].map((input): [string, unknown] => ['flag', input]),
    ...[' ', 'a\nb', 'x'.repeat(201), 7].map((input): [string, unknown] => ['name', input]),
    ['callback', 'method'],
  ])('that is a %s refuses %j', (kind, input) => expect(() => as(kind, input)).toThrow('must be'));
});
