import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { TimeoutPolicy } from 'nestjs-ballast';
import { toMilliseconds } from '../../lib/support/options.js';
import { parseKeyHeader } from '../../lib/support/key-header.js';
import { parseRetryAfter, serverAdvice } from '../../lib/classify/server-advice.js';
import { parseTimeoutHeader } from '../../lib/nest/transports/http/watch-client.js';
import { cases } from './cases.js';

const MAX_TIMER_MS = 2 ** 31 - 1;

const check = (property: fc.IProperty<any>) => fc.assert(property, cases(1000));
const textOf = (...pieces: string[]) => fc.string({ unit: fc.constantFrom(...pieces) });
const blanks = fc.string({ unit: fc.constantFrom(' ', '\t'), maxLength: 3 });
/** Random text almost never comes near a valid value, so most of this is made of their parts. */
const nearMisses = fc.oneof(
  fc.string({ unit: 'binary' }),
  textOf(...'0123456789'),
  textOf(...'0019 .,-+exsmhd', 'ms', 'Infinity', 'NaN', '\n'),
  textOf('Sun', ', ', '06', ' ', '-', 'Nov', 'Foo', '2094', '08:49:37', '99:99:99', ' GMT'),
);

describe('a duration', () => {
  const units = Object.entries({
    '': 1,
    ms: 1,
    milliseconds: 1,
    s: 1000,
    sec: 1000,
    seconds: 1000,
    m: 60_000,
    min: 60_000,
    minutes: 60_000,
    h: 3_600_000,
    hours: 3_600_000,
    d: 86_400_000,
  });

  it('reads the same in any case and spacing', () => {
    const spelt = fc
      .constantFrom(...units)
      .chain(([unit, ms]) => fc.tuple(fc.mixedCase(fc.constant(unit)), fc.constant(ms)));
    check(
      fc.property(fc.nat(1e6), spelt, blanks, blanks, (quarters, [unit, ms], gap, edge) => {
        expect(toMilliseconds(`${edge}${quarters / 4}${gap}${unit}${edge}`)).toBe(
          (quarters / 4) * ms,
        );
      }),
    );
  });

  it('is one that a timer can wait for, or is refused by name', () => {
    check(
      fc.property(fc.oneof(nearMisses, fc.double(), fc.maxSafeInteger()), (input) => {
        const ms = toMilliseconds(input);
        const create = () => new TimeoutPolicy(input);
        if (ms >= 1 && ms <= MAX_TIMER_MS) expect(create).not.toThrow();
        else expect(create).toThrow(/^TimeoutPolicy: .*must be a duration/);
      }),
    );
  });

  it('is never the first part of a longer one', () => {
    const part = fc.tuple(fc.nat(99), fc.constantFrom('s', 'm', 'h')).map((it) => it.join(''));
    check(
      fc.property(part, blanks, part, (first, gap, second) => {
        expect(toMilliseconds(first + gap + second)).toBeNaN();
      }),
    );
  });
});

describe('Retry-After', () => {
  const NOW = Date.UTC(2030, 0, 1);
  const FORTY_YEARS_S = 40 * 365 * 86_400;

  beforeEach(() => {
    jest.spyOn(Date, 'now').mockReturnValue(NOW);
  });

  function dateForms(date: Date) {
    const [weekday, day, month, year, time] = date.toUTCString().split(/,? /);
    const longWeekday = date.toLocaleString('en-US', { weekday: 'long', timeZone: 'UTC' });
    return [
      date.toUTCString(),
      `${longWeekday}, ${day}-${month}-${year!.slice(2)} ${time} GMT`,
      `${weekday} ${month} ${day!.replace(/^0/, ' ')} ${time} ${year}`,
    ];
  }

  it('takes a number for seconds, and never for a date', () => {
    check(
      fc.property(fc.nat(), blanks, (seconds, edge) => {
        const headers = { 'Retry-After': `${edge}${seconds}${edge}` };
        expect(serverAdvice({ headers }).waitMs).toBe(seconds * 1000);
      }),
    );
  });

  it("reads each of HTTP's three date forms, and a past date as no wait", () => {
    check(
      fc.property(fc.integer({ min: -FORTY_YEARS_S, max: FORTY_YEARS_S }), (seconds) => {
        const waits = dateForms(new Date(NOW + seconds * 1000)).map(parseRetryAfter);
        expect(waits).toEqual(Array(3).fill(Math.max(0, seconds * 1000)));
      }),
    );
  });

  it('gives a wait or nothing, whatever the text', () => {
    check(
      fc.property(nearMisses, (text) => {
        const waitMs = parseRetryAfter(text);
        expect(waitMs ?? 0).toBeGreaterThanOrEqual(0);
        if (!/^[\d.]+$|:/.test(text)) expect(waitMs).toBeUndefined();
      }),
    );
  });
});

describe('a deadline header', () => {
  it('is read as milliseconds', () => {
    check(
      fc.property(fc.integer({ min: 1, max: MAX_TIMER_MS }), blanks, (ms, edge) => {
        expect(parseTimeoutHeader(`${edge}${ms}${edge}`)).toBe(ms);
      }),
    );
  });

  it('is ignored unless a timer can wait for it', () => {
    check(
      fc.property(fc.oneof(nearMisses, fc.anything()), (value) => {
        const ms = parseTimeoutHeader(value);
        if (ms === Infinity) return;
        expect(value).toMatch(/^[\s\d.]+$/);
        expect(ms > 0 && ms <= MAX_TIMER_MS).toBe(true);
      }),
    );
  });
});

describe('Idempotency-Key', () => {
  const keys = fc.string({ unit: 'grapheme-ascii', minLength: 1, maxLength: 255, size: 'max' });
  const quoted = (key: string) => `"${key.replace(/["\\]/g, '\\$&')}"`;

  it('is the same key quoted or bare', () => {
    check(
      fc.property(keys, blanks, (key, edge) => {
        expect(parseKeyHeader(edge + quoted(key) + edge)).toBe(key);
        if (!/^[ "]| $/.test(key)) expect(parseKeyHeader(edge + key + edge)).toBe(key);
      }),
    );
  });

  it('is refused when too long, unprintable or half quoted', () => {
    const unprintable = fc.constantFrom('\0', '\n', '\x7f', 'é', '\ud800');
    check(
      fc.property(keys, unprintable, (key, odd) => {
        const headers = [quoted(key.padEnd(256)), `a${odd}${key}b`, quoted(key).slice(0, -1)];
        expect(headers.map(parseKeyHeader)).toEqual([undefined, undefined, undefined]);
      }),
    );
  });
});
