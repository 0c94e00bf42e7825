import { HttpException, HttpStatus } from '@nestjs/common';
import type { ErrorKind } from '../core/index.js';
import { guarded, isObject } from '../util/objects.js';
import { processWide } from '../util/process-wide.js';

const KIND = Symbol.for('nestjs-ballast.error');

export interface ErrorDetails {
  readonly code: string;
  readonly status: HttpStatus;
  readonly policy: string;
  /** For logs, as the error's `detail`. It may name policies and methods. */
  readonly message: string;
  /** The error's `message`, and that of the response. It names nothing internal. */
  readonly publicMessage: string;
  readonly retryAfterMs?: number;
  readonly cause?: unknown;
  /** How policies treat it. Default: `shed` for a 429 or 503, else as an answer with its status. */
  readonly kind?: ErrorKind;
  /** Whether the work may have taken effect. Default: false. */
  readonly mayHaveActed?: boolean;
}

function kindOf(status: number): ErrorKind {
  if (status === 429 || status === 503) return 'shed';
  return status > 501 ? 'transient' : 'permanent';
}

/** The base of every error that a policy raises. Nest answers it with its status and `code`. */
export abstract class ResilienceError extends HttpException {
  readonly code: string;
  /** The name of the policy that raised it. */
  readonly policy: string;
  /** How long to wait before trying again, where that is known. */
  readonly retryAfterMs: number | undefined;
  readonly kind: ErrorKind;
  readonly mayHaveActed: boolean;
  /** What happened, for a log. Unlike `message`, it names methods and causes, so no client may see it. */
  readonly detail: string;

  protected constructor(details: ErrorDetails) {
    const { code, status, publicMessage, cause } = details;
    super({ statusCode: status, code, message: publicMessage }, status, { cause });
    this.code = code;
    this.policy = details.policy;
    this.retryAfterMs = details.retryAfterMs;
    this.kind = details.kind ?? kindOf(status);
    this.mayHaveActed = details.mayHaveActed ?? false;
    this.detail = details.message;
  }

  /** `instanceof` also holds for an error from the package's other (ESM or CommonJS) copy. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
    return isResilienceError(value) && (this === ResilienceError || value.name === this.name);
  }
}
Object.defineProperty(ResilienceError.prototype, KIND, { value: true });

export function isResilienceError(error: unknown, code?: string): error is ResilienceError {
  if (!isObject(error)) return false;
  return guarded(() => KIND in error && (code === undefined || error.code === code)) ?? false;
}

/** A timeout ran out. It does not say whether the work took effect. */
export class ResilienceTimeoutError extends ResilienceError {
  declare readonly code: 'TIMEOUT';

  constructor(
    policy: string,
    readonly timeoutMs: number,
    /** Whether the method had begun. If not, nothing happened. */
    readonly started: boolean,
  ) {
    super({
      code: 'TIMEOUT',
      status: HttpStatus.GATEWAY_TIMEOUT,
      policy,
      message: `${policy} timed out after ${timeoutMs} ms`,
      publicMessage: 'The operation timed out',
      mayHaveActed: started,
    });
  }
}

/** The call shared its work with another, whose client or hedge cancelled it. */
export class SharedWorkCancelledError extends ResilienceError {
  declare readonly code: 'SHARED_WORK_CANCELLED';

  constructor() {
    super({
      code: 'SHARED_WORK_CANCELLED',
      status: HttpStatus.SERVICE_UNAVAILABLE,
      policy: 'request',
      message: 'The work was shared with another call, which cancelled it',
      publicMessage: 'The request was interrupted; try again',
      kind: 'transient',
      mayHaveActed: true,
    });
  }
}

/** Makes an error without a stack trace, which is most of the cost of turning a call away. */
export function withoutStack<T>(create: () => T): T {
  const limit = Error.stackTraceLimit;
  // Reflect.set does not throw where the intrinsics are frozen.
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return create();
  } finally {
    Reflect.set(Error, 'stackTraceLimit', limit);
  }
}

/** What is known of errors that are not ours to change. */
export const marks = processWide('marks', () => ({
  permanent: new WeakSet<object>(),
  uncertain: new WeakSet<object>(),
  /** Aborts that the library or a client of the application caused. */
  aborts: new WeakSet<object>(),
  /** Our errors that a resilient fetch gave to its caller. */
  fromFetch: new WeakSet<object>(),
}));

/** Marks an error as an answer: not retried, not held against a breaker, not replaced. */
export function permanent<E extends object>(error: E): E {
  marks.permanent.add(error);
  return error;
}

/** Marks an error as one that leaves it unknown whether the work took effect. */
export function uncertain<E extends object>(error: E): E {
  marks.uncertain.add(error);
  return error;
}

/** A mistake in how the library is used. It is permanent, so that no fallback hides it. */
export class ResilienceConfigError extends Error {
  override readonly name = 'ResilienceConfigError';

  constructor(where: string, problem: string) {
    super(`${where}: ${problem}`);
    permanent(this);
  }
}

/** Marks an error as a cancellation. Any other abort is a client's own timeout. */
export function cancelled<E extends object>(error: E): E {
  marks.aborts.add(error);
  return error;
}

export function isOwnAbort(error: object): boolean {
  return marks.aborts.has(error);
}

export function abortError(message: string): Error {
  return cancelled(new DOMException(message, 'AbortError'));
}

/** What a log should say of an error. */
export function messageOf(error: unknown): string {
  if (isResilienceError(error)) return error.detail;
  const message = guarded(() => (isObject(error) ? error.message : String(error)));
  return typeof message === 'string' ? message : 'unknown error';
}
