import type { ResilienceError } from '../../classify/errors.js';

/** What a caller may know of one of our errors. The error's own message names internals. */
export interface PublicError {
  readonly code: string;
  readonly message: string;
  /** Its HTTP status, by which the caller's own policies can classify it. */
  readonly statusCode: number;
  readonly retryAfterMs?: number;
}

export function publicError(error: ResilienceError): PublicError {
  const { code, retryAfterMs } = error;
  const { message } = error.getResponse() as { message: string };
  const known = { code, message, statusCode: error.getStatus() };
  return retryAfterMs === undefined ? known : { ...known, retryAfterMs: Math.ceil(retryAfterMs) };
}

/** For a transport whose errors are only text. */
export function publicText(error: ResilienceError): string {
  const { code, message } = publicError(error);
  return `${code}: ${message}`;
}
