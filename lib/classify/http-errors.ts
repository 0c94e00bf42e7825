import { guarded, isObject } from '../util/objects.js';
import {
  BY_API_REASON,
  DENIED,
  IN_PROGRESS,
  inDoubt,
  PERMANENT,
  type Reading,
  TRANSIENT,
  UNCERTAIN,
} from './error-tables.js';
import { headerOf, shouldRetry } from './server-advice.js';

type Shape = Record<PropertyKey, unknown>;

const MAX_PARSED_BODY = 16_384;

/** The server says that it did not take the request on. Any other 5xx may come after the work. */
const REFUSALS = [408, 429, 503, 529];

export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501 && status !== 505);
}

export function isHttpException(error: unknown): boolean {
  if (!isObject(error)) return false;
  const methods = guarded(() => [error.getStatus, error.getResponse]);
  return methods?.every((method) => typeof method === 'function') ?? false;
}

function field(holder: unknown, ...path: (string | number)[]): unknown {
  return path.reduce((value, key) => (isObject(value) ? value[key] : undefined), holder);
}

export function statusOf(error: Shape): number | undefined {
  return [
    error.status,
    error.statusCode,
    field(error.response, 'status'),
    field(error.response, 'statusCode'),
    field(error.$metadata, 'httpStatusCode'),
  ].find((value): value is number => typeof value === 'number' && value >= 200 && value < 600);
}

/** An SDK has parsed the body into the error; axios, got and our fetch keep it beside. */
function readReason(error: Shape): Reading | undefined {
  const given = error.data ?? field(error.response, 'data') ?? field(error.response, 'body');
  const isText = typeof given === 'string' && given.length <= MAX_PARSED_BODY;
  const body = isText ? guarded((): unknown => JSON.parse(given)) : given;
  return [error, error.error, field(error.error, 'error'), body, field(body, 'error')]
    .flatMap((it) => [field(it, 'code'), field(it, 'type'), field(it, 'errors', 0, 'reason')])
    .map((reason) => BY_API_REASON.get(reason))
    .find(Boolean);
}

/** What the user throws is an answer, unless it passes on a gateway's doubt. */
function readThrown(status: number): Reading {
  if (status === 502 || status === 504) return UNCERTAIN;
  return isTransientStatus(status) ? TRANSIENT : PERMANENT;
}

function readAnswer(error: Shape, status: number): Reading {
  // An error with a 2xx: the body was cut or garbled, after the server had acted.
  if (status < 300) return UNCERTAIN;
  if ([301, 302, 303].includes(status)) return inDoubt(PERMANENT);
  const reason = (status === 403 || status === 429) && readReason(error);
  if (reason) return reason;
  if (isTransientStatus(status)) return REFUSALS.includes(status) ? TRANSIENT : UNCERTAIN;

  const saysLater = shouldRetry(error) ?? headerOf(error, 'retry-after') !== undefined;
  if (status === 409 && saysLater) return IN_PROGRESS;
  const isLimited =
    status === 403 && (saysLater || headerOf(error, 'x-ratelimit-remaining') === '0');
  if (isLimited || shouldRetry(error)) return TRANSIENT;
  return [401, 403, 407].includes(status) ? DENIED : PERMANENT;
}

export function readStatus(error: Shape): Reading | undefined {
  const status = statusOf(error);
  if (status === undefined) return undefined;
  return isHttpException(error) ? readThrown(status) : readAnswer(error, status);
}

/** Whether the client sent more than one request, by a retry or redirect, and reports the last. */
export function hadEarlierRequest(error: Shape): boolean {
  const counts = [
    Number(field(error.$metadata, 'attempts')) - 1,
    field(error.request, 'retryCount'),
    field(error.request, 'redirectUrls', 'length'),
    field(error.request, '_redirectable', '_redirectCount') ??
      field(error.request, '_redirectCount'),
    error.redirected ?? field(error.response, 'redirected'),
  ];
  const wasRetried =
    typeof error.message === 'string' && /Request was retried \d+ times/.test(error.message);
  return wasRetried || counts.some((count) => Number(count) > 0);
}
