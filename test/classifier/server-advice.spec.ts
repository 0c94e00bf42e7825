import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { parseRetryAfter, serverAdvice } from '../../lib/classify/server-advice.js';
import { errorWith } from './verdict.js';

const NOW = Date.UTC(2030, 0, 1);
const runs = { seed: 1, numRuns: 500 };

beforeEach(() => {
  jest.useFakeTimers({ now: NOW });
});

function dateForms(date: Date) {
  const [weekday, day, month, year, time] = date.toUTCString().replace(',', '').split(' ');
  const longDay = date.toLocaleDateString('en-US', { weekday: 'long', timeZone: 'UTC' });
  return [
    date.toUTCString(),
    `${longDay}, ${day}-${month}-${year!.slice(2)} ${time} GMT`,
    `${weekday} ${month} ${day!.replace(/^0/, ' ')} ${time} ${year}`,
  ];
}

describe('Retry-After', () => {
  it('reads digits as seconds, never as a date', () => {
    const property = fc.property(fc.nat(), (it) => parseRetryAfter(String(it)) === it * 1000);
    fc.assert(property, runs);
  });

  it('reads all three date forms as UTC, and the past as no wait', () => {
    const fortyYears = 40 * 365 * 86_400;
    const property = fc.property(fc.integer({ min: -fortyYears, max: fortyYears }), (seconds) => {
      const waits = dateForms(new Date(NOW + seconds * 1000)).map(parseRetryAfter);
      expect(waits).toEqual(Array(3).fill(Math.max(0, seconds * 1000)));
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it.each(['', 'soon', '-1', '1e3', '0x10', '2s', 'May 2031', 'Tue, 99 Foo 2030 00:00:00 GMT'])(
    'ignores %p',
    (text) => {
      expect(parseRetryAfter(text)).toBeUndefined();
    },
  );

  it('is never negative or NaN, however a date is garbled', () => {
    const forms = fc.constantFrom(...dateForms(new Date(NOW)), '120');
    const property = fc.property(
      forms,
      fc.nat(30),
      fc.string({ maxLength: 3 }),
      (text, at, put) => {
        const ms = parseRetryAfter(text.slice(0, at) + put + text.slice(at + 1));
        return ms === undefined || ms >= 0;
      },
    );
    fc.assert(property, runs);
  });
});

describe('advice', () => {
  const withHeaders = (headers: object) => errorWith({ response: { headers } });
  const pushback = (value: string) =>
    errorWith({ metadata: new Map([['grpc-retry-pushback-ms', [value]]]) });

  it.each<[string, unknown, number | undefined, boolean]>([
    ['Headers', withHeaders(new Headers({ 'retry-after': '2' })), 2000, false],
    ['any case and spacing', withHeaders({ 'Retry-After': ' 2 ' }), 2000, false],
    ['milliseconds first', withHeaders({ 'retry-after': '2', 'retry-after-ms': '15' }), 15, false],
    ['bad milliseconds', withHeaders({ 'retry-after': 2, 'retry-after-ms': '-1' }), 2000, false],
    ['a cause', new Error('', { cause: withHeaders({ 'retry-after': '0' }) }), 0, false],
    ['AWS', errorWith({ $response: { headers: { 'retry-after': '1' } } }), 1000, false],
    ['a response', new Response('', { headers: { 'retry-after': '1' } }), 1000, false],
    ["a microservice's reply", { status: 'error', retryAfterMs: 40 }, 40, false],
    ['no retry', withHeaders({ 'x-should-retry': 'False' }), undefined, true],
    ['no retry, twice', withHeaders({ 'x-should-retry': 'false, false' }), undefined, true],
    ['a retry', withHeaders({ 'x-should-retry': 'true' }), undefined, false],
    ['gRPC pushback', pushback('250'), 250, false],
    ['negative pushback', pushback('-1'), undefined, true],
    ['malformed pushback', pushback('soon'), undefined, true],
    ['nothing', undefined, undefined, false],
  ])('from %s', (_name, outcome, waitMs, forbidden) => {
    expect(serverAdvice(outcome)).toEqual({ waitMs, forbidden });
  });
});
