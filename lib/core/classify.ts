import { isMessageException, readShape } from './error-shapes.js';
import {
  BUG,
  CANCELLED,
  type ErrorKind,
  PERMANENT,
  type Reading,
  TRANSIENT,
  UNCERTAIN,
} from './error-tables.js';
import { isResilienceError, permanentlyFailed, type ResilienceError } from './errors.js';
import { guarded, isObject } from './types.js';

export type ErrorClass = abstract new (...args: never[]) => unknown;

const MAX_CAUSES = 16;
const BUG_NAMES: unknown[] = ['TypeError', 'RangeError', 'ReferenceError'];

function causeOf(error: Record<PropertyKey, unknown>): unknown {
  // axios drops the reason of an abort, but keeps the signal.
  const signal = isObject(error.config) && error.code === 'ERR_CANCELED' && error.config.signal;
  if (isObject(signal)) return error.cause ?? signal.reason;
  // TypeORM, Sequelize and GraphQL have names of their own for it.
  const cause = error.cause ?? error.driverError ?? error.original ?? error.originalError;
  return cause ?? (isMessageException(error) ? error.getError() : undefined);
}

/** The error, then its causes. */
export function causeChain(error: unknown): Record<PropertyKey, unknown>[] {
  const chain: Record<PropertyKey, unknown>[] = [];
  let link = error;
  while (isObject(link) && chain.length < MAX_CAUSES && !chain.includes(link)) {
    const current = link;
    chain.push(current);
    link = guarded(() => causeOf(current));
  }
  return chain;
}

function readChain(
  [error, ...causes]: Record<PropertyKey, unknown>[],
  permanentErrors: readonly ErrorClass[],
): Reading | undefined {
  if (!error) return undefined;
  if (permanentlyFailed.has(error)) return PERMANENT;
  if (permanentErrors.some((type) => guarded(() => error instanceof type))) return PERMANENT;

  const own = readShape(error);
  if (own && own !== CANCELLED) return own;
  const cause = readChain(causes, permanentErrors);
  // An abort whose reason is a timeout is that timeout.
  if (own) return cause?.kind === 'transient' ? UNCERTAIN : own;
  if (!BUG_NAMES.includes(guarded(() => error.name))) return cause;

  // fetch reports every network fault as a TypeError with a cause.
  const wrapped = cause ?? (causes.length > 0 ? TRANSIENT : BUG);
  return wrapped.kind === 'permanent' ? BUG : wrapped;
}

/** What the outermost recognised error of the chain says; `undefined` if there is none. */
export function readError(
  error: unknown,
  permanentErrors: readonly ErrorClass[] = [],
): Reading | undefined {
  // A ClientProxy delivers some failures as bare text.
  if (typeof error === 'string') return readShape({ message: error });
  return readChain(causeChain(error), permanentErrors);
}

/** How the policies treat an error by default. One that is not recognised is `transient`. */
export function classify(error: unknown): ErrorKind {
  return readError(error)?.kind ?? 'transient';
}

/** Whether the work may have happened, although it ended in this error. */
export function isUncertain(error: unknown): boolean {
  const links = typeof error === 'string' ? [{ message: error }] : causeChain(error);
  return links.some((link) => readShape(link)?.uncertain);
}

/** Whether some client gave up waiting, by its own clock. */
export function isTimeout(error: unknown): boolean {
  return causeChain(error).some((link) =>
    guarded(() =>
      /time[ _]?d?[ _]?out|deadline/i.test([link.name, link.code, link.message].join()),
    ),
  );
}

/** The library's own error, if `error` is one or wraps one. */
export function ownErrorIn(error: unknown): ResilienceError | undefined {
  return (causeChain(error) as unknown[]).find((link) => isResilienceError(link));
}

/** These speak of the caller's key, not of a dependency: no policy counts or replaces them. */
export function isIdempotencyError(error: unknown): boolean {
  return guarded(() => ownErrorIn(error)?.code.startsWith('IDEMPOTENCY_')) ?? false;
}
