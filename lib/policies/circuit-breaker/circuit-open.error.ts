import { HttpStatus } from '@nestjs/common';
import { ResilienceError } from '../../contract/index.js';

/** A circuit breaker turned the call away. The method did not run. */
export class CircuitOpenError extends ResilienceError {
  declare readonly code: 'CIRCUIT_OPEN';
  declare readonly retryAfterMs: number;

  constructor(policy: string, retryAfterMs: number) {
    super({
      code: 'CIRCUIT_OPEN',
      status: HttpStatus.SERVICE_UNAVAILABLE,
      policy,
      message: `Circuit breaker ${policy} is open`,
      publicMessage: 'The service is temporarily unavailable',
      retryAfterMs,
    });
  }
}
