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

export const TRANSIENT: Reading = { kind: 'transient' };
export const UNCERTAIN: Reading = { kind: 'transient', uncertain: true };
export const PERMANENT: Reading = { kind: 'permanent' };
export const CANCELLED: Reading = { kind: 'cancelled', uncertain: true };
export const BUG: Reading = { kind: 'bug' };
export const DENIED: Reading = { kind: 'bug', denied: true };
const SHED: Reading = { kind: 'shed' };

function table(...rows: [Reading, string][]): Map<unknown, Reading> {
  return new Map(rows.flatMap(([reading, keys]) => keys.split(/\s+/).map((key) => [key, reading])));
}

export const BY_OWN_CODE = table(
  [SHED, 'CIRCUIT_OPEN BULKHEAD_FULL RATE_LIMITED'],
  [UNCERTAIN, 'SHARED_WORK_CANCELLED'],
  [TRANSIENT, 'IDEMPOTENCY_KEY_IN_USE IDEMPOTENCY_STORE_UNAVAILABLE'],
);

export const BY_CODE = table(
  // The connection was never made.
  [TRANSIENT, 'ECONNREFUSED ENOTFOUND EAI_AGAIN UND_ERR_CONNECT_TIMEOUT EADDRNOTAVAIL EMFILE'],
  // It was lost, or fell silent, perhaps after the request had arrived.
  [
    UNCERTAIN,
    `ECONNRESET ECONNABORTED EPIPE ETIMEDOUT ESOCKETTIMEDOUT EHOSTUNREACH ENETUNREACH ENETDOWN
     ERR_STREAM_PREMATURE_CLOSE ERR_SOCKET_CLOSED ERR_READING_RESPONSE_STREAM
     ERR_HTTP2_STREAM_ERROR ERR_HTTP2_GOAWAY_SESSION ERR_HTTP2_STREAM_CANCEL
     UND_ERR_SOCKET UND_ERR_CLOSED UND_ERR_HEADERS_TIMEOUT UND_ERR_BODY_TIMEOUT`,
  ],
  [CANCELLED, 'ERR_CANCELED ABORT_ERR UND_ERR_ABORTED'],
);

// These yield to an HTTP status, since an API's own error codes may look the same.
export const BY_CLIENT_CODE = table(
  // The request could not be made as it was written.
  [
    BUG,
    `ERR_INVALID_URL ERR_UNSUPPORTED_PROTOCOL ERR_BAD_REQUEST ERR_BAD_OPTION ERR_BAD_OPTION_VALUE
     ERR_FR_TOO_MANY_REDIRECTS ERR_TOO_MANY_REDIRECTS UND_ERR_INVALID_ARG UND_ERR_NOT_SUPPORTED
     UND_ERR_REQ_CONTENT_LENGTH_MISMATCH`,
  ],
  // Our own errors, as another service sends them.
  [TRANSIENT, 'CIRCUIT_OPEN BULKHEAD_FULL RATE_LIMITED'],
  [TRANSIENT, 'IDEMPOTENCY_KEY_IN_USE IDEMPOTENCY_STORE_UNAVAILABLE'],
  [UNCERTAIN, 'TIMEOUT SHARED_WORK_CANCELLED'],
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

export const BY_CODE_PATTERN: [RegExp, Reading][] = [
  // A response that could not be parsed.
  [/^HPE_/, UNCERTAIN],
  [/^08[0-9A-Z]{3}$/, UNCERTAIN],
  [/^(53|58|XX)[0-9A-Z]{3}$/, TRANSIENT],
  [/^(0A|2[1-3]|42|44|P0)[0-9A-Z]{3}$|^ER_|^IDEMPOTENCY_|^P2\d{3}$/, PERMANENT],
];

export const BY_NAME = table(
  [UNCERTAIN, 'TimeoutError MaxRetriesPerRequestError MongoNetworkError MongoNetworkTimeoutError'],
  [UNCERTAIN, 'HTTPParserError'],
  [CANCELLED, 'AbortError'],
  // AWS throttles with a 400.
  [
    TRANSIENT,
    `Throttling ThrottlingException ThrottledException RequestThrottledException SlowDown
     TooManyRequestsException ProvisionedThroughputExceededException RequestLimitExceeded`,
  ],
);

// pg, the Redis clients, fetch and Nest's ClientProxy give these no code.
export const BY_MESSAGE: [RegExp, Reading][] = [
  [/^(Connection (terminated|closed|is closed)|Socket closed unexpectedly)/, UNCERTAIN],
  [/^(Command timed out|Query read timeout)/, UNCERTAIN],
  [/^(timeout exceeded when trying to connect|ERR max number of clients)/, TRANSIENT],
  [/^(bad port|unknown scheme|unexpected redirect|redirect count exceeded)$/, BUG],
  [/^URL scheme must be a HTTP\(S\) scheme$/, BUG],
  [/^There is no matching (message|event) handler/, PERMANENT],
  [/^(LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY|OOM) /, TRANSIENT],
  [/^(NOAUTH|WRONGPASS|NOPERM) /, DENIED],
  [/^(WRONGTYPE|ERR|EXECABORT|CROSSSLOT|BUSYGROUP|NOGROUP) /, PERMANENT],
];

export const BY_GRPC_STATUS = table(
  [CANCELLED, '1'],
  [TRANSIENT, '2 8 10 13 15'],
  [UNCERTAIN, '4 14'],
  [PERMANENT, '3 5 6 9 11 12'],
  [DENIED, '7 16'],
);

// grpc-js has one status whether or not the call got through.
export const BY_GRPC_DETAILS: [RegExp, Reading][] = [
  [/^(No connection established|Name resolution failed)/, TRANSIENT],
  // The server dropped it. The caller's own cancellation reads "Cancelled on client".
  [/^(Received RST_STREAM|Call cancelled$)/, UNCERTAIN],
];
