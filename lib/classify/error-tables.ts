import type { ErrorKind } from '../core/index.js';

/** What one error, without its causes, says of the failure. */
export interface Reading {
  readonly kind: ErrorKind;
  /** `none` is evidence that the work had no effect, and `unknown` a sign that it may have had. */
  readonly effect?: 'none' | 'unknown';
  /** The dependency refused our credentials. */
  readonly denied?: boolean;
  /** The dependency is well, and still at work on an earlier request with this key. */
  readonly inProgress?: boolean;
}

export const TRANSIENT: Reading = { kind: 'transient', effect: 'none' };
export const UNCERTAIN: Reading = { kind: 'transient', effect: 'unknown' };
export const IN_PROGRESS: Reading = { ...UNCERTAIN, inProgress: true };
export const PERMANENT: Reading = { kind: 'permanent', effect: 'none' };
/** What was refused may be the dependency's answer, after it had acted. */
export const INVALID: Reading = { kind: 'permanent' };
export const CANCELLED: Reading = { kind: 'cancelled', effect: 'unknown' };
/** The request could not be made, or the account that made it has no credit. */
export const MISUSE: Reading = { kind: 'bug', effect: 'none' };
export const BUG: Reading = { kind: 'bug' };
export const DENIED: Reading = { ...MISUSE, denied: true };

export function inDoubt(reading: Reading): Reading {
  return { ...reading, effect: 'unknown' };
}

function table(...rows: [Reading, string][]): Map<unknown, Reading> {
  return new Map(rows.flatMap(([reading, keys]) => keys.split(/\s+/).map((key) => [key, reading])));
}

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
  // A client gave up by its own clock, unless the cause says that the abort was ours.
  [UNCERTAIN, 'ERR_CANCELED ABORT_ERR UND_ERR_ABORTED'],
  // The server's certificate was refused, so nothing was sent.
  [
    MISUSE,
    `DEPTH_ZERO_SELF_SIGNED_CERT SELF_SIGNED_CERT_IN_CHAIN UNABLE_TO_VERIFY_LEAF_SIGNATURE
     UNABLE_TO_GET_ISSUER_CERT UNABLE_TO_GET_ISSUER_CERT_LOCALLY CERT_HAS_EXPIRED CERT_NOT_YET_VALID
     CERT_UNTRUSTED CERT_REJECTED CERT_REVOKED CERT_SIGNATURE_FAILURE CERT_CHAIN_TOO_LONG INVALID_CA
     INVALID_PURPOSE HOSTNAME_MISMATCH ERR_TLS_CERT_ALTNAME_INVALID ERR_SSL_WRONG_VERSION_NUMBER`,
  ],
);

// These yield to an HTTP status, since an API's own error codes may look the same.
export const BY_CLIENT_CODE = table(
  // The request could not be made as it was written.
  [
    MISUSE,
    `ERR_INVALID_URL ERR_UNSUPPORTED_PROTOCOL ERR_BAD_REQUEST ERR_BAD_OPTION ERR_BAD_OPTION_VALUE
     UND_ERR_INVALID_ARG UND_ERR_NOT_SUPPORTED UND_ERR_REQ_CONTENT_LENGTH_MISMATCH`,
  ],
  [inDoubt(BUG), 'ERR_FR_TOO_MANY_REDIRECTS ERR_TOO_MANY_REDIRECTS'],
  // Our own errors, as another service sends them.
  [TRANSIENT, 'CIRCUIT_OPEN BULKHEAD_FULL RATE_LIMITED'],
  [TRANSIENT, 'IDEMPOTENCY_KEY_IN_USE IDEMPOTENCY_STORE_UNAVAILABLE'],
  [UNCERTAIN, 'TIMEOUT SHARED_WORK_CANCELLED'],
  [inDoubt(PERMANENT), 'IDEMPOTENCY_OUTCOME_UNKNOWN'],
  // PostgreSQL
  [TRANSIENT, '40001 40P01 55P03 57014 57P03 25006 08001 08004'],
  [UNCERTAIN, '40003 57P01 57P02 57P05 25P03'],
  [MISUSE, '08P01'],
  [DENIED, '28000 28P01 42501'],
  // MySQL
  [
    TRANSIENT,
    `ER_LOCK_DEADLOCK ER_LOCK_WAIT_TIMEOUT ER_LOCK_NOWAIT ER_CHECKREAD ER_CON_COUNT_ERROR
     ER_QUERY_TIMEOUT ER_STATEMENT_TIMEOUT ER_QUERY_INTERRUPTED ER_USER_LIMIT_REACHED
     ER_TOO_MANY_USER_CONNECTIONS ER_OPTION_PREVENTS_STATEMENT ER_READ_ONLY_MODE ER_OUT_OF_RESOURCES
     ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION ER_GET_CONNECTION_TIMEOUT ER_CONNECTION_TIMEOUT`,
  ],
  [
    UNCERTAIN,
    `PROTOCOL_CONNECTION_LOST PROTOCOL_SEQUENCE_TIMEOUT ER_SERVER_SHUTDOWN ER_CONNECTION_KILLED
     ER_ERROR_DURING_COMMIT ER_CMD_CONNECTION_CLOSED`,
  ],
  [DENIED, 'ER_ACCESS_DENIED_ERROR ER_DBACCESS_DENIED_ERROR ER_TABLEACCESS_DENIED_ERROR'],
  // nodemailer
  [UNCERTAIN, 'ESOCKET ECONNECTION'],
  [DENIED, 'EAUTH'],
  // Prisma
  [TRANSIENT, 'P1001 P1002 P2024 P2034 P2037'],
  [UNCERTAIN, 'P1008 P1017 P2028'],
  [DENIED, 'P1000'],
);

export const BY_CODE_PATTERN: [RegExp, Reading][] = [
  // A response that could not be parsed.
  [/^HPE_/, UNCERTAIN],
  [/^(08|58|XX)[0-9A-Z]{3}$|^ER_(SOCKET|NET)/, UNCERTAIN],
  [/^53[0-9A-Z]{3}$/, TRANSIENT],
  [/^(0A|2[1-3]|42|44|P0)[0-9A-Z]{3}$|^ER_|^IDEMPOTENCY_|^P2\d{3}$/, PERMANENT],
];

export const BY_NAME = table(
  [UNCERTAIN, 'TimeoutError MaxRetriesPerRequestError MongoNetworkError MongoNetworkTimeoutError'],
  [UNCERTAIN, 'HTTPParserError AbortError MongoWriteConcernError'],
  // No server or connection could be had.
  [
    TRANSIENT,
    `MongoServerSelectionError MongooseServerSelectionError MongoWaitQueueTimeoutError
     SequelizeConnectionAcquireTimeoutError`,
  ],
  [INVALID, 'BSONError BSONTypeError'],
  // An ORM refused a value before it sent anything.
  [PERMANENT, 'CastError StrictModeError SequelizeValidationError PrismaClientValidationError'],
  // AWS throttles with a 400 or a 403.
  [
    TRANSIENT,
    `Throttling ThrottlingException ThrottledException RequestThrottledException SlowDown
     TooManyRequestsException ProvisionedThroughputExceededException RequestLimitExceeded
     RequestThrottled LimitExceededException BandwidthLimitExceeded EC2ThrottledException
     PriorRequestNotComplete RequestTimeout RequestTimeoutException`,
  ],
  [IN_PROGRESS, 'TransactionInProgressException'],
);

/** What a driver adapter of Prisma calls a failure that has no SQLSTATE. */
export const BY_PRISMA_KIND = table(
  [TRANSIENT, 'DatabaseNotReachable TooManyConnections TransactionWriteConflict'],
  [UNCERTAIN, 'ConnectionClosed SocketTimeout'],
  [DENIED, 'AuthenticationFailed DatabaseAccessDenied'],
  [MISUSE, 'TlsConnectionError'],
);

export const BY_MONGO_CODE = table(
  [PERMANENT, '11000 121'],
  // The server is failing, stepping down or out of time.
  [UNCERTAIN, '1 6 7 8 24 46 50 63 64 70 89 91 112 133 134 146 189 202 262 9001 10107'],
  [UNCERTAIN, '11600 11601 11602 13435 13436 14031 16500'],
  [DENIED, '13 18'],
);

/** The code or reason in the body of a 403 or 429, where that means the opposite of its status. */
export const BY_API_REASON = table(
  [MISUSE, 'insufficient_quota billing_hard_limit_reached billing_not_active billing_error'],
  [MISUSE, 'insufficient_credits insufficient_balance dailyLimitExceeded'],
  [TRANSIENT, 'rateLimitExceeded userRateLimitExceeded RATE_LIMIT_EXCEEDED'],
);

// pg, the Redis clients, fetch and Nest's ClientProxy give these no code.
export const BY_MESSAGE: [RegExp, Reading][] = [
  [/(^| - )(Connection (terminated|closed|is closed)|Socket closed unexpectedly)/, UNCERTAIN],
  [/(^| - )(Command timed out|Query read timeout)/, UNCERTAIN],
  [/^(timeout exceeded when trying to connect|ERR max number of clients)/, TRANSIENT],
  [
    /^(Knex: Timeout acquiring a connection|Stream isn't writeable|The client is offline)/,
    TRANSIENT,
  ],
  [/^(bad port|unknown scheme|URL scheme must be a HTTP\(S\) scheme)$/, MISUSE],
  [/^(unexpected redirect|redirect count exceeded)$/, inDoubt(BUG)],
  [/^\[(DecimalError|BigNumber Error|big\.js)\] /, INVALID],
  [/^There is no matching (message|event) handler/, PERMANENT],
  [/^(LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY|OOM) /, TRANSIENT],
  [/^(NOAUTH|WRONGPASS|NOPERM) /, DENIED],
  [/^(WRONGTYPE|ERR|EXECABORT|CROSSSLOT|BUSYGROUP|NOGROUP) /, PERMANENT],
];

export const BY_GRPC_STATUS = table(
  [TRANSIENT, '8 10'],
  [UNCERTAIN, '1 2 4 13 14 15'],
  [PERMANENT, '3 5 6 9 11 12'],
  [DENIED, '7 16'],
);

// grpc-js has one status whether or not the call got through.
export const BY_GRPC_DETAILS: [RegExp, Reading][] = [
  [/^(No connection established|Name resolution failed)/, TRANSIENT],
];
