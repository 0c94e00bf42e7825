import { isResilienceError } from './errors.js';
import { isObject } from './types.js';

/**
 * - `transient`: may pass by itself. Retried, held against the breaker, replaced by a fallback.
 * - `permanent`: the dependency answered. Passed on as it is.
 * - `bug`: our own code or credentials are wrong. Not retried or counted; replaced and logged.
 * - `shed`: a policy in this process turned the call away. Not retried or counted; replaced.
 * - `cancelled`: nobody waits for the result any more.
 */
export type ErrorKind = 'transient' | 'permanent' | 'bug' | 'shed' | 'cancelled';

/** What one error, without its causes, says of the failure. */
export interface Reading {
  readonly kind: ErrorKind;
  /** The work may or may not have happened. */
  readonly uncertain?: boolean;
  /** The dependency refused our credentials. */
  readonly denied?: boolean;
}

type Shape = Record<PropertyKey, unknown>;

export const TRANSIENT: Reading = { kind: 'transient' };
export const UNCERTAIN: Reading = { kind: 'transient', uncertain: true };
export const PERMANENT: Reading = { kind: 'permanent' };
export const CANCELLED: Reading = { kind: 'cancelled', uncertain: true };
export const BUG: Reading = { kind: 'bug' };
const DENIED: Reading = { kind: 'bug', denied: true };
const SHED: Reading = { kind: 'shed' };

function table(...rows: [Reading, string][]): Map<unknown, Reading> {
  return new Map(rows.flatMap(([reading, keys]) => keys.split(/\s+/).map((key) => [key, reading])));
}

const BY_OWN_CODE = table(
  [SHED, 'CIRCUIT_OPEN BULKHEAD_FULL RATE_LIMITED'],
  [TRANSIENT, 'IDEMPOTENCY_KEY_IN_USE IDEMPOTENCY_STORE_UNAVAILABLE'],
);

const BY_CODE = table(
  // The connection was never made.
  [TRANSIENT, 'ECONNREFUSED ENOTFOUND EAI_AGAIN UND_ERR_CONNECT_TIMEOUT EADDRNOTAVAIL EMFILE'],
  // It was lost, or fell silent, perhaps after the request had arrived.
  [
    UNCERTAIN,
    `ECONNRESET ECONNABORTED EPIPE ETIMEDOUT ESOCKETTIMEDOUT EHOSTUNREACH ENETUNREACH ENETDOWN
     ERR_NETWORK ERR_STREAM_PREMATURE_CLOSE ERR_SOCKET_CLOSED ERR_READING_RESPONSE_STREAM
     ERR_HTTP2_STREAM_ERROR ERR_HTTP2_GOAWAY_SESSION ERR_HTTP2_STREAM_CANCEL
     UND_ERR_SOCKET UND_ERR_CLOSED UND_ERR_HEADERS_TIMEOUT UND_ERR_BODY_TIMEOUT`,
  ],
  [CANCELLED, 'ERR_CANCELED ABORT_ERR UND_ERR_ABORTED'],
  // PostgreSQL
  [TRANSIENT, '40001 40P01 55P03 57014 57P03 25006 08001 08004'],
  [UNCERTAIN, '40003 57P01 57P02 57P05 25P03'],
  [DENIED, '28000 28P01 42501'],
  // MySQL
  [TRANSIENT, 'ER_LOCK_DEADLOCK ER_LOCK_WAIT_TIMEOUT ER_CON_COUNT_ERROR ER_QUERY_TIMEOUT'],
  [UNCERTAIN, 'PROTOCOL_CONNECTION_LOST PROTOCOL_SEQUENCE_TIMEOUT ER_SERVER_SHUTDOWN'],
  [DENIED, 'ER_ACCESS_DENIED_ERROR'],
  // Prisma
  [TRANSIENT, 'P1001 P1002 P2024 P2028 P2034 P2037'],
  [UNCERTAIN, 'P1008 P1017'],
  [DENIED, 'P1000'],
);

const BY_CODE_PATTERN: [RegExp, Reading][] = [
  [/^08[0-9A-Z]{3}$/, UNCERTAIN],
  [/^(53|58|XX)[0-9A-Z]{3}$/, TRANSIENT],
  [/^(0A|2[1-3]|42|44|P0)[0-9A-Z]{3}$|^ER_|^P2\d{3}$/, PERMANENT],
];

const BY_NAME = table(
  [UNCERTAIN, 'TimeoutError MaxRetriesPerRequestError MongoNetworkError MongoNetworkTimeoutError'],
  [CANCELLED, 'AbortError'],
  // AWS throttles with a 400.
  [
    TRANSIENT,
    `Throttling ThrottlingException ThrottledException RequestThrottledException SlowDown
     TooManyRequestsException ProvisionedThroughputExceededException RequestLimitExceeded`,
  ],
);

// pg and the Redis clients give these no code.
const BY_MESSAGE: [RegExp, Reading][] = [
  [/^(Connection terminated|Connection is closed|Socket closed unexpectedly)/, UNCERTAIN],
  [/^(Command timed out|Query read timeout)/, UNCERTAIN],
  [/^(LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY|OOM) /, TRANSIENT],
  [/^(NOAUTH|WRONGPASS|NOPERM) /, DENIED],
  [/^WRONGTYPE /, PERMANENT],
];

const BY_GRPC_STATUS = table(
  [CANCELLED, '1'],
  [TRANSIENT, '2 8 10 13 15'],
  [UNCERTAIN, '4 14'],
  [PERMANENT, '3 5 6 9 11 12'],
  [DENIED, '7 16'],
);

const MONGO_DUPLICATE_KEY = 11000;

export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501 && status !== 505);
}

export function isHttpException(error: unknown): boolean {
  return (
    isObject(error) &&
    typeof error.getStatus === 'function' &&
    typeof error.getResponse === 'function'
  );
}

function readOwn(error: Shape): Reading | undefined {
  if (!isResilienceError(error)) return undefined;
  if (error.code === 'TIMEOUT') return error.started ? UNCERTAIN : TRANSIENT;
  return BY_OWN_CODE.get(error.code) ?? PERMANENT;
}

function readCode(error: Shape): Reading | undefined {
  const code = error.code ?? error.errorCode;
  return BY_CODE.get(code) ?? BY_NAME.get(error.name);
}

function readStatus(error: Shape): Reading | undefined {
  const response = isObject(error.response) ? error.response : {};
  const metadata = isObject(error.$metadata) ? error.$metadata : {};
  const status = [
    error.status,
    error.statusCode,
    response.status,
    response.statusCode,
    metadata.httpStatusCode,
  ].find((value): value is number => typeof value === 'number' && value >= 200 && value < 600);

  if (status === undefined) return undefined;
  // An error with a 2xx: the body was cut or garbled, after the server had acted.
  if (status < 300) return isHttpException(error) ? PERMANENT : UNCERTAIN;
  if (status === 502 || status === 504) return UNCERTAIN;
  if (isTransientStatus(status)) return TRANSIENT;
  return [401, 403, 407].includes(status) && !isHttpException(error) ? DENIED : PERMANENT;
}

function readDriver(error: Shape): Reading | undefined {
  const code = error.code ?? error.errorCode;
  if (typeof code === 'string') return matching(BY_CODE_PATTERN, code);
  if ('details' in error || 'metadata' in error) return BY_GRPC_STATUS.get(String(code));
  return code === MONGO_DUPLICATE_KEY && 'keyPattern' in error ? PERMANENT : undefined;
}

function readRetryLabels(error: Shape): Reading | undefined {
  const labels: unknown[] = Array.isArray(error.errorLabels) ? error.errorLabels : [];
  if (labels.includes('RetryableWriteError')) return UNCERTAIN;
  if (labels.includes('UnknownTransactionCommitResult')) return UNCERTAIN;
  return labels.includes('TransientTransactionError') || error.$retryable ? TRANSIENT : undefined;
}

function matching(patterns: [RegExp, Reading][], text: unknown): Reading | undefined {
  return typeof text === 'string' ? patterns.find(([form]) => form.test(text))?.[1] : undefined;
}

/** Recognises an error by its shape, so that it holds across realms and package copies. */
export function readShape(error: Shape): Reading | undefined {
  return (
    readOwn(error) ??
    readCode(error) ??
    readRetryLabels(error) ??
    readStatus(error) ??
    readDriver(error) ??
    matching(BY_MESSAGE, error.message)
  );
}
