import { HttpStatus } from '@nestjs/common';
import { ResilienceError } from '../../contract/index.js';

/** The call would have gone past a dependency's quota. The method did not run. */
export class RateLimitedError extends ResilienceError {
  declare readonly code: 'RATE_LIMITED';
  declare readonly retryAfterMs: number;

  constructor(policy: string, retryAfterMs: number) {
    super({
      code: 'RATE_LIMITED',
      // Not 429: it is we who are over a quota, not our client.
      status: HttpStatus.SERVICE_UNAVAILABLE,
      policy,
      message: `Rate limit ${policy} is used up`,
      publicMessage: 'The service is busy',
      retryAfterMs,
    });
  }
}
