import { guarded, isObject } from '../util/objects.js';
import { causeChain } from './cause-chain.js';

/** What the other side said about trying again. */
export interface ServerAdvice {
  readonly forbidden?: boolean;
  readonly waitMs?: number;
}

const DAY = '(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)';
const TIME = String.raw`\d\d:\d\d:\d\d`;
const IMF_DATE = new RegExp(String.raw`^${DAY}, \d\d? [a-z]{3} \d{4} ${TIME} GMT$`, 'i');
const RFC_850_DATE = new RegExp(String.raw`^${DAY}[a-z]*, \d\d-[a-z]{3}-\d\d ${TIME} GMT$`, 'i');
const ASCTIME_DATE = new RegExp(String.raw`^${DAY} [a-z]{3} [ \d]?\d ${TIME} \d{4}$`, 'i');
const DECIMAL = /^\d+(\.\d+)?$/;

/** HTTP's rule for a two-digit year: it is at most 50 years ahead. */
function withCentury(_match: string, digits: string): string {
  const latest = new Date().getUTCFullYear() + 50;
  return `-${latest - ((latest - Number(digits)) % 100)} `;
}

/** Seconds, or one of HTTP's three date forms. `Date.parse` alone would take "2" for a date. */
export function parseRetryAfter(text: string): number | undefined {
  if (DECIMAL.test(text)) return Number(text) * 1000;
  let date = NaN;
  if (IMF_DATE.test(text)) date = Date.parse(text);
  else if (RFC_850_DATE.test(text)) date = Date.parse(text.replace(/-(\d\d) /, withCentury));
  else if (ASCTIME_DATE.test(text)) date = Date.parse(`${text} GMT`);
  return Number.isNaN(date) ? undefined : Math.max(0, date - Date.now());
}

/** Reads from fetch's `Headers`, gRPC's `Metadata` or a plain object. */
function header(headers: unknown, name: string): string | undefined {
  if (!isObject(headers)) return undefined;
  const found: unknown =
    typeof headers.get === 'function'
      ? (headers as { get(name: string): unknown }).get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  const value: unknown = Array.isArray(found) ? found[0] : found;
  return typeof value === 'string' || typeof value === 'number' ? String(value).trim() : undefined;
}

/** A header of the response that an error carries, or is. */
export function headerOf(error: Record<PropertyKey, unknown>, name: string): string | undefined {
  const response = error.$response ?? error.response;
  return guarded(() =>
    header((isObject(response) ? response.headers : undefined) ?? error.headers, name),
  );
}

/** What the server said outright, if anything. A proxy that adds the header again leaves a list. */
export function shouldRetry(error: Record<PropertyKey, unknown>): boolean | undefined {
  const said = ['x-should-retry', 'stripe-should-retry']
    .flatMap((name) => headerOf(error, name)?.toLowerCase().split(',') ?? [])
    .map((word) => word.trim());
  if (said.includes('false')) return false;
  return said.includes('true') || undefined;
}

function adviceIn(error: Record<PropertyKey, unknown>): ServerAdvice {
  // Our own errors have this, also once a microservice has sent them.
  const { retryAfterMs } = error;
  if (typeof retryAfterMs === 'number' && retryAfterMs >= 0) return { waitMs: retryAfterMs };

  const pushback = header(error.metadata, 'grpc-retry-pushback-ms');
  if (pushback !== undefined) {
    return DECIMAL.test(pushback) ? { waitMs: Number(pushback) } : { forbidden: true };
  }
  const milliseconds = headerOf(error, 'retry-after-ms') ?? '';
  return {
    forbidden: shouldRetry(error) === false,
    waitMs: DECIMAL.test(milliseconds)
      ? Number(milliseconds)
      : parseRetryAfter(headerOf(error, 'retry-after') ?? ''),
  };
}

/** The advice that came with an error or its causes, or with a response given as a result. */
export function serverAdvice(outcome: unknown): ServerAdvice {
  const advice = causeChain(outcome).map((link) => guarded(() => adviceIn(link)) ?? {});
  return {
    forbidden: advice.some(({ forbidden }) => forbidden),
    waitMs: advice.find(({ waitMs }) => waitMs !== undefined)?.waitMs,
  };
}
