import {
  BY_CLIENT_CODE,
  BY_CODE,
  BY_CODE_PATTERN,
  BY_GRPC_DETAILS,
  BY_GRPC_STATUS,
  BY_MESSAGE,
  BY_NAME,
  BY_OWN_CODE,
  DENIED,
  PERMANENT,
  type Reading,
  TRANSIENT,
  UNCERTAIN,
} from './error-tables.js';
import { isResilienceError } from './errors.js';
import { guarded, isObject, isPlainObject } from './types.js';

export type { ErrorKind } from './error-tables.js';

type Shape = Record<PropertyKey, unknown>;

const MONGO_DUPLICATE_KEY = 11000;

export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501 && status !== 505);
}

export function isHttpException(error: unknown): boolean {
  if (!isObject(error)) return false;
  const methods = guarded(() => [error.getStatus, error.getResponse]);
  return methods?.every((method) => typeof method === 'function') ?? false;
}

/** Nest's `RpcException`, `GrpcException` and `WsException`. */
export function isMessageException(error: Shape): error is Shape & { getError(): unknown } {
  return typeof error.getError === 'function';
}

function readOwn(error: Shape): Reading | undefined {
  if (!isResilienceError(error)) return undefined;
  if (error.code === 'TIMEOUT') return error.started ? UNCERTAIN : TRANSIENT;
  return BY_OWN_CODE.get(error.code) ?? PERMANENT;
}

function readCode(error: Shape): Reading | undefined {
  // axios says this of any failure of fetch, and the cause knows better.
  if (error.code === 'ERR_NETWORK') return error.cause ? undefined : UNCERTAIN;
  return BY_CODE.get(error.code);
}

function readName(error: Shape): Reading | undefined {
  // ioredis also says AbortError of a command whose connection was lost.
  return error.name === 'AbortError' && 'command' in error ? UNCERTAIN : BY_NAME.get(error.name);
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

function readGrpc({ code, details }: Shape): Reading | undefined {
  if (typeof code !== 'number') return undefined;
  return matching(BY_GRPC_DETAILS, details) ?? BY_GRPC_STATUS.get(String(code));
}

function readDriver(error: Shape): Reading | undefined {
  const code = error.code ?? error.errorCode;
  if (typeof code === 'string') return BY_CLIENT_CODE.get(code) ?? matching(BY_CODE_PATTERN, code);
  if ('details' in error || 'metadata' in error) return readGrpc(error);
  return code === MONGO_DUPLICATE_KEY && 'keyPattern' in error ? PERMANENT : undefined;
}

function readRetryLabels(error: Shape): Reading | undefined {
  const labels: unknown[] = Array.isArray(error.errorLabels) ? error.errorLabels : [];
  if (labels.includes('RetryableWriteError')) return UNCERTAIN;
  if (labels.includes('UnknownTransactionCommitResult')) return UNCERTAIN;
  return labels.includes('TransientTransactionError') || error.$retryable ? TRANSIENT : undefined;
}

function readMessage(error: Shape): Reading | undefined {
  return matching(BY_MESSAGE, error.message);
}

/** What a ClientProxy delivers: the handler's own message, or Nest's for an unhandled error. */
function readReply(error: Shape): Reading | undefined {
  if (error.status !== 'error' || !isPlainObject(error)) return undefined;
  return error.message === 'Internal server error' ? TRANSIENT : PERMANENT;
}

/** Like an `HttpException`, it is a handler's deliberate answer unless it says otherwise. */
function readMessageException(error: Shape): Reading | undefined {
  if (!isMessageException(error)) return undefined;
  const held = error.getError();
  // A held error is read as a cause. Kafka's retriable exception holds itself.
  if (isObject(held) && !isPlainObject(held)) return undefined;
  const reading = isObject(held) ? (readShape(held) ?? readGrpc(held)) : undefined;
  return !reading || reading.denied ? PERMANENT : reading;
}

/** What a resolver or a BullMQ processor throws on purpose, as a route throws a 404. */
function readDeliberate({ name, message, originalError }: Shape): Reading | undefined {
  if (name === 'GraphQLError') return originalError ? undefined : PERMANENT;
  // DelayedError and its like say what to do with the job.
  const steersJob = typeof message === 'string' && message.startsWith('bullmq:');
  return steersJob || name === 'UnrecoverableError' ? PERMANENT : undefined;
}

function matching(patterns: [RegExp, Reading][], text: unknown): Reading | undefined {
  return typeof text === 'string' ? patterns.find(([form]) => form.test(text))?.[1] : undefined;
}

/** The surest sign first. */
const READERS = [
  readOwn,
  readCode,
  readName,
  readRetryLabels,
  readStatus,
  readMessageException,
  readDriver,
  readDeliberate,
  readMessage,
  readReply,
];

/** Recognises an error by its shape, so that it holds across realms and package copies. */
export function readShape(error: Shape): Reading | undefined {
  for (const read of READERS) {
    const reading = guarded(() => read(error));
    if (reading) return reading;
  }
  return undefined;
}
