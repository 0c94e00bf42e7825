import { type ErrorKind, isAbortSignal } from '../core/index.js';
import { guarded, isObject } from '../util/objects.js';
import { causeChain, isMessageException } from './cause-chain.js';
import { readByClass, readShape } from './error-shapes.js';
import { BUG, PERMANENT, type Reading, UNCERTAIN } from './error-tables.js';
import { isResilienceError, marks, type ResilienceError } from './errors.js';
import { hadEarlierRequest, isHttpException, statusOf } from './http-errors.js';

export type ErrorClass = abstract new (...args: never[]) => unknown;

type Shape = Record<PropertyKey, unknown>;

const BUG_NAMES: unknown[] = ['TypeError', 'RangeError', 'ReferenceError'];
const CONFLICT_CODES: unknown[] = ['40001', '40P01', '25P02', 'ER_LOCK_DEADLOCK', 'P2034'];
const ABORT_CODES: unknown[] = ['ERR_CANCELED', 'ABORT_ERR', 'UND_ERR_ABORTED'];

function isDeclaredPermanent(error: Shape, permanentErrors: readonly ErrorClass[]): boolean {
  return (
    marks.permanent.has(error) ||
    permanentErrors.some((type) => guarded(() => error instanceof type))
  );
}

function isAbort(error: Shape): boolean {
  const isNamed = (): boolean =>
    [error.name, error.constructor.name].some((it) => String(it).endsWith('AbortError'));
  return guarded(() => ABORT_CODES.includes(error.code) || isNamed()) ?? false;
}

/** A ClientProxy delivers some failures as bare text. */
function linksOf(error: unknown): Shape[] {
  return typeof error === 'string' ? [{ message: error }] : causeChain(unwrapped(error));
}

function readChain(
  [error, ...causes]: Shape[],
  permanentErrors: readonly ErrorClass[],
): Reading | undefined {
  if (!error) return undefined;
  if (isDeclaredPermanent(error, permanentErrors)) return PERMANENT;

  const own = readShape(error);
  if (own && !isAbort(error)) return own;
  const cause = readChain(causes, permanentErrors);
  if (own) return cause?.kind === 'cancelled' ? cause : own;
  if (!BUG_NAMES.includes(guarded(() => error.name)))
    return cause ?? guarded(() => readByClass(error));

  // fetch reports every network fault as a TypeError with a cause.
  const wrapped = cause ?? (causes.length > 0 ? UNCERTAIN : BUG);
  return wrapped.kind === 'permanent' ? BUG : wrapped;
}

/** What the outermost recognised error of the chain says; `undefined` if there is none. */
export function readError(
  error: unknown,
  permanentErrors: readonly ErrorClass[] = [],
): Reading | undefined {
  return readChain(linksOf(error), permanentErrors);
}

/** How the policies treat an error by default. One that is not recognised is `transient`. */
export function classify(error: unknown): ErrorKind {
  return readError(error)?.kind ?? 'transient';
}

/** Whether the work may have happened. Only evidence says that it has not. */
export function isUncertain(error: unknown, permanentErrors: readonly ErrorClass[] = []): boolean {
  const links = linksOf(error);
  if (links.some((link) => marks.uncertain.has(link))) return true;
  let hasEvidence = false;
  for (const [index, link] of links.entries()) {
    if (isDeclaredPermanent(link, permanentErrors)) return false;
    const reading = readShape(link) ?? guarded(() => readByClass(link));
    if (reading?.effect === 'unknown' || guarded(() => hadEarlierRequest(link))) return true;
    // A 5xx of the user's that passes on a client's error knows no more than that error does.
    const passesOn =
      isHttpException(link) &&
      !isResilienceError(link) &&
      reading?.kind === 'transient' &&
      index < links.length - 1;
    if (reading?.effect === 'none' && !passesOn) hasEvidence = true;
    // What is inside the error that gave the evidence is only its reason.
    if (
      hasEvidence &&
      reading &&
      !isHttpException(link) &&
      !guarded(() => isMessageException(link))
    )
      return false;
  }
  return !hasEvidence;
}

/** Whether a database has given up the whole transaction, as for a deadlock. */
export function isTransactionConflict(error: unknown): boolean {
  return causeChain(error).some((link) =>
    guarded(
      () =>
        [link.code, link.originalCode].some((code) => CONFLICT_CODES.includes(code)) ||
        (Array.isArray(link.errorLabels) && link.errorLabels.includes('TransientTransactionError')),
    ),
  );
}

/** Whether some client gave up waiting, by its own clock. */
export function isTimeout(error: unknown): boolean {
  return causeChain(error).some(
    (link) =>
      isAbort(link) ||
      guarded(() =>
        /time[ _]?d?[ _]?out|deadline/i.test([link.name, link.code, link.message].join()),
      ),
  );
}

/** Whether the answer was lost on its way, as to a reset or at a gateway. */
export function isCutOff(error: unknown): boolean {
  return linksOf(error).some((link) => {
    const status = guarded(() => statusOf(link));
    return (
      readShape(link) === UNCERTAIN && (status === undefined || [200, 502, 504].includes(status))
    );
  });
}

/** Whether the error is what a signal among a call's arguments caused, and so its caller's doing. */
export function isCallersAbort(error: unknown, args: readonly unknown[]): boolean {
  return args.some((argument) => {
    const signal = guarded(() =>
      [argument, isObject(argument) && argument.signal].find(isAbortSignal),
    );
    if (!signal?.aborted || guarded(() => (signal.reason as Error).name) === 'TimeoutError')
      return false;
    return (
      error === signal.reason ||
      causeChain(error).some((link) => link === signal.reason || isAbort(link))
    );
  });
}

/** The error of a resilient fetch, where a client that is built on it has wrapped it; else `error`. */
export function unwrapped(error: unknown): unknown {
  if (
    isHttpException(error) ||
    marks.permanent.has(error as object) ||
    marks.uncertain.has(error as object)
  )
    return error;
  return causeChain(error).find((link) => marks.fromFetch.has(link)) ?? error;
}

/** The library's own error, if `error` is one or wraps one. */
export function ownErrorIn(error: unknown): ResilienceError | undefined {
  return (causeChain(error) as unknown[]).find((link) => isResilienceError(link));
}

/** These speak of the caller's key, not of a dependency: no policy counts or replaces them. */
export function isIdempotencyError(error: unknown): boolean {
  return guarded(() => ownErrorIn(error)?.code.startsWith('IDEMPOTENCY_')) ?? false;
}
