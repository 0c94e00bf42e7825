import { HttpStatus } from '@nestjs/common';
import { ResilienceError } from '../../contract/index.js';

/** A bulkhead had no slot for the call. The method did not run. */
export class BulkheadFullError extends ResilienceError {
  declare readonly code: 'BULKHEAD_FULL';

  constructor(policy: string) {
    super({
      code: 'BULKHEAD_FULL',
      status: HttpStatus.SERVICE_UNAVAILABLE,
      policy,
      message: `Bulkhead ${policy} is full`,
      publicMessage: 'The service is busy',
    });
  }
}
