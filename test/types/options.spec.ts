import { expect, it } from '@jest/globals';
import { compile } from '../support/compile.js';

const PRELUDE = `
  import * as ballast from 'nestjs-ballast';
  import * as health from 'nestjs-ballast/health';
  import * as http from 'nestjs-ballast/http';
`;

/** Code with the cursor at `|`, and some of what the editor must offer there. */
const COMPLETIONS: [string, string[]][] = [
  ['ballast.Timeout({ | })', ['attempt', 'total']],
  ['ballast.Timeout({ attempt: { | } })', ['percentile', 'multiplier', 'min', 'max']],
  ['ballast.Retry({ | })', ['attempts', 'backoff', 'retryIf', 'budget', 'idempotent']],
  ['ballast.Retry({ backoff: { | } })', ['delay', 'factor', 'maxDelay', 'jitter']],
  [`ballast.Retry({ backoff: { jitter: '|' } })`, ['full', 'equal', 'decorrelated', 'none']],
  ['ballast.CircuitBreaker({ | })', ['name', 'failureRateThreshold', 'window', 'partitionBy']],
  ['ballast.CircuitBreaker({ slowCall: { | } })', ['duration', 'rateThreshold']],
  ['ballast.Bulkhead({ | })', ['maxConcurrent', 'maxQueue', 'queueTimeout', 'reclaimAfter']],
  ['ballast.OutboundRateLimit({ | })', ['limit', 'interval', 'maxWait']],
  ['ballast.Hedge({ | })', ['delay', 'maxHedges', 'budget']],
  ['ballast.Idempotent({ | })', ['key', 'fingerprint', 'ttl', 'lease', 'transactional']],
  [`ballast.Idempotent({ onUnknown: '|' })`, ['rerun', 'refuse']],
  [`ballast.Priority('|')`, ['low', 'normal', 'critical']],
  ['ballast.Fallback({ | })', ['value', 'stale', 'key', 'maxEntries']],
  [`ballast.Fallback('later', { | })`, ['handleIf', 'label']],
  ['ballast.ResilienceModule.forRoot({ | })', ['defaults', 'presets', 'idempotency', 'classify']],
  ['ballast.ResilienceModule.forRoot({ presets: { db: { | } } })', ['timeout', 'retry', 'hedge']],
  ['ballast.ResilienceModule.forRootAsync({ useFactory: () => ({ | }) })', ['defaults', 'presets']],
  [`health.Probe('db', { | })`, ['tags', 'critical', 'timeout', 'cacheFor']],
  ['health.ResilienceHealthModule.forRoot({ | })', ['path', 'drain']],
  ['http.createFetch({ | })', ['timeout', 'retry', 'circuitBreaker']],
];

/** Code, and the word that its one error must hold. */
const MISTAKES: [string, string][] = [
  ['ballast.Timeout({ totl: 1 })', 'totl'],
  [`ballast.Retry({ backoff: { jitter: 'ful' } })`, 'ful'],
  ['ballast.CircuitBreaker({ minimumCals: 1 })', 'minimumCals'],
  ['ballast.Bulkhead({ maxConcurent: 1 })', 'maxConcurent'],
  [`ballast.Idempotent({ tll: '1h' })`, 'tll'],
  [`ballast.Fallback({ stale: '1h', maxEntrys: 1 })`, 'maxEntrys'],
  [`ballast.Priority('high')`, 'high'],
  ['ballast.ResilienceModule.forRoot({ presets: { db: { retries: 3 } } })', 'retries'],
];

const sourceOf = (code: string) => PRELUDE + code.replace('|', '');
const program = compile([...COMPLETIONS, ...MISTAKES].map(([code]) => sourceOf(code)));

it.each(COMPLETIONS)('completes %s', (code, names) => {
  const offered = program.completionsAt(sourceOf(code), PRELUDE.length + code.indexOf('|'));
  expect(offered).toEqual(expect.arrayContaining(names));
});

it.each(MISTAKES)('refuses %s', (code, word) => {
  const messages = program.problemsIn(sourceOf(code)).map(({ message }) => message);
  expect(messages).toEqual([expect.stringContaining(word)]);
});
