import { guarded, isObject, isPlainObject } from '../util/objects.js';
import { isMessageException } from './cause-chain.js';
import {
  BY_CLIENT_CODE,
  BY_CODE,
  BY_CODE_PATTERN,
  BY_GRPC_DETAILS,
  BY_GRPC_STATUS,
  BY_MESSAGE,
  BY_MONGO_CODE,
  BY_NAME,
  BY_PRISMA_KIND,
  CANCELLED,
  inDoubt,
  INVALID,
  PERMANENT,
  type Reading,
  TRANSIENT,
  UNCERTAIN,
} from './error-tables.js';
import { isOwnAbort, isResilienceError } from './errors.js';
import { hadEarlierRequest, readStatus } from './http-errors.js';

type Shape = Record<PropertyKey, unknown>;

const SMTP_DENIALS: unknown[] = [530, 534, 535];
const NOT_FOUND =
  /(?<!Host|Server|Broker|Leader|Node|Connection|Module)(NotFound|NoResult|EmptyResult)(Error|Exception)$/;
const NOT_VALID = /(Validation|Zod|Vali|Struct|Traversal)(Error|Exception)$/;

function readOwn(error: Shape): Reading | undefined {
  if (isOwnAbort(error)) return CANCELLED;
  if (!isResilienceError(error)) return undefined;
  const { kind, mayHaveActed } = error;
  if (!mayHaveActed) return { kind, effect: 'none' };
  return kind === 'transient' ? UNCERTAIN : inDoubt({ kind });
}

function readCode(error: Shape): Reading | undefined {
  // axios says this of any failure of fetch, and the cause knows better.
  if (error.code === 'ERR_NETWORK') return error.cause ? undefined : UNCERTAIN;
  if (error.syscall === 'connect' || error.syscall === 'getaddrinfo') return TRANSIENT;
  // Node tries each address of a name, and reports them together.
  const tries: unknown[] = error.code && Array.isArray(error.errors) ? error.errors : [];
  const neverConnected =
    tries.length > 0 && tries.every((it) => isObject(it) && it.syscall === 'connect');
  return neverConnected ? TRANSIENT : BY_CODE.get(error.code);
}

function readName({ name, reason }: Shape): Reading | undefined {
  // Once it has been connected, MongoDB's driver also says this when its own retry finds no server.
  const wasConnected = isObject(reason) && Number(reason.commonWireVersion) > 0;
  return wasConnected && name === 'MongoServerSelectionError' ? UNCERTAIN : BY_NAME.get(name);
}

function readSmtp({ responseCode: code, command }: Shape): Reading | undefined {
  if (typeof code !== 'number' || typeof command !== 'string' || code < 400) return undefined;
  if (SMTP_DENIALS.includes(code)) return BY_CLIENT_CODE.get('EAUTH');
  return code < 500 ? TRANSIENT : PERMANENT;
}

function readGrpc({ code, details }: Shape): Reading | undefined {
  if (typeof code !== 'number') return undefined;
  return matching(BY_GRPC_DETAILS, details) ?? BY_GRPC_STATUS.get(String(code));
}

function readDriver(error: Shape): Reading | undefined {
  const code = error.code ?? error.errorCode ?? ('kind' in error ? error.originalCode : undefined);
  // These only say that a query failed. Why it did is inside.
  if (code === 'P2010' || code === 'P2039')
    return readCodeText(Reflect.get(Object(error.meta), 'code'));
  if (typeof code === 'string') return readCodeText(code) ?? readPrismaKind(error);
  if ('details' in error || 'metadata' in error) return readGrpc(error);
  const isMongo = 'keyPattern' in error || String(error.name).startsWith('Mongo');
  if (!isMongo) return readPrismaKind(error);
  // Any other code is the server's objection to the command, perhaps after some of its writes.
  const isAnswer = error.name === 'MongoServerError' && typeof code === 'number';
  const reading = BY_MONGO_CODE.get(String(code)) ?? (isAnswer ? INVALID : undefined);
  // The documents before the one that was refused have been written.
  return reading && Number(error.insertedCount) > 0 ? inDoubt(reading) : reading;
}

function readCodeText(code: unknown): Reading | undefined {
  return BY_CLIENT_CODE.get(code) ?? matching(BY_CODE_PATTERN, code);
}

/** A driver adapter names each failure that it understands. The others are the database's answers. */
function readPrismaKind({ kind, originalCode }: Shape): Reading | undefined {
  const isAnswer = originalCode !== undefined && /^[A-Z]/.test(String(kind));
  return BY_PRISMA_KIND.get(kind) ?? (isAnswer ? PERMANENT : undefined);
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
  return error.message === 'Internal server error' ? UNCERTAIN : PERMANENT;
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
  readSmtp,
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
    if (reading) return guarded(() => hadEarlierRequest(error)) ? inDoubt(reading) : reading;
  }
  return undefined;
}

/** For a library that no table knows: its classes say when a value is wrong or missing. */
export function readByClass(error: Shape): Reading | undefined {
  // class-validator throws a list.
  const first = (Array.isArray(error) ? error[0] : error) as Shape;
  const names = [first.name, first.constructor.name].map(String);
  if (names.some((name) => NOT_FOUND.test(name))) return PERMANENT;
  if (!names.some((name) => NOT_VALID.test(name)) && !Array.isArray(first.issues) && !first.ajv) {
    return undefined;
  }
  // Mongoose and MikroORM check an entity before they write it.
  return isPlainObject(first.errors) || 'getEntity' in first ? PERMANENT : INVALID;
}
