import { HttpStatus } from '@nestjs/common';
import { messageOf, ResilienceError } from '../../contract/index.js';

export type IdempotencyProblem =
  | 'KEY_REQUIRED'
  | 'KEY_INVALID'
  | 'KEY_IN_USE'
  | 'OUTCOME_UNKNOWN'
  | 'KEY_REUSED'
  | 'RECORD_UNREADABLE'
  | 'STORE_UNAVAILABLE';

export const PROBLEMS: Record<IdempotencyProblem, [status: HttpStatus, message: string]> = {
  KEY_REQUIRED: [HttpStatus.BAD_REQUEST, 'An idempotency key is required'],
  KEY_INVALID: [
    HttpStatus.BAD_REQUEST,
    'The idempotency key must be 1 to 255 printable characters',
  ],
  KEY_IN_USE: [HttpStatus.CONFLICT, 'A request with this idempotency key is still running'],
  OUTCOME_UNKNOWN: [HttpStatus.CONFLICT, 'An earlier request with this key may have taken effect'],
  KEY_REUSED: [HttpStatus.UNPROCESSABLE_ENTITY, 'This idempotency key belongs to another request'],
  RECORD_UNREADABLE: [
    HttpStatus.INTERNAL_SERVER_ERROR,
    'The request with this key has already run, but its result cannot be replayed',
  ],
  STORE_UNAVAILABLE: [HttpStatus.SERVICE_UNAVAILABLE, 'The request was not run; try again'],
};

const IN_USE_RETRY_AFTER_MS = 1000;

/** `@Idempotent` did not let the method run, or go on. */
export class IdempotencyError extends ResilienceError {
  declare readonly code: `IDEMPOTENCY_${IdempotencyProblem}`;

  /** `isAfterStep`: a step has run, and could not be recorded. */
  constructor(problem: IdempotencyProblem, policy: string, cause?: unknown, isAfterStep = false) {
    const [status, usual] = PROBLEMS[problem];
    const publicMessage = isAfterStep
      ? 'A part of the request has run; send it again with the same key'
      : usual;
    super({
      code: `IDEMPOTENCY_${problem}`,
      status,
      policy,
      message: `${policy}: ${publicMessage}${cause === undefined ? '' : ` (${messageOf(cause)})`}`,
      publicMessage,
      retryAfterMs: problem === 'KEY_IN_USE' ? IN_USE_RETRY_AFTER_MS : undefined,
      cause,
      kind: problem === 'KEY_IN_USE' || problem === 'STORE_UNAVAILABLE' ? 'transient' : 'permanent',
      mayHaveActed: problem === 'OUTCOME_UNKNOWN' || isAfterStep,
    });
  }
}
