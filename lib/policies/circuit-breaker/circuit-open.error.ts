import { HttpStatus } from '@nestjs/common';
import { ResilienceError } from '../../contract/index.js';

/** What opened a breaker, as far as this instance has seen it. A trip by hand has none. */
export interface Evidence {
  /** The percentages of `calls` that had failed, and that were slow. */
  readonly failureRate?: number;
  readonly slowRate?: number;
  readonly calls?: number;
  /** The code, status or class of the last failure, such as `ECONNREFUSED` or `HTTP 503`. */
  readonly lastFailure?: string;
}

export function describeEvidence({ failureRate, slowRate, calls, lastFailure }: Evidence): string {
  const rate =
    slowRate === undefined
      ? `${failureRate ?? 0}% of ${calls ?? 0} calls failed`
      : `${slowRate}% of ${calls ?? 0} calls were slow`;
  const parts = [
    calls !== undefined && rate,
    lastFailure && `the last failure was ${lastFailure}`,
  ].filter(Boolean);
  return parts.length > 0 ? `: ${parts.join(', and ')}` : '';
}

/** A circuit breaker turned the call away. The method did not run. */
export class CircuitOpenError extends ResilienceError {
  declare readonly code: 'CIRCUIT_OPEN';
  declare readonly retryAfterMs: number;
  /** The percentage of calls that had failed when the breaker opened. */
  readonly failureRate: number | undefined;
  /** The code, status or class of the last failure. The error itself was another caller's. */
  readonly lastFailure: string | undefined;

  constructor(policy: string, retryAfterMs: number, evidence: Evidence = {}) {
    super({
      code: 'CIRCUIT_OPEN',
      status: HttpStatus.SERVICE_UNAVAILABLE,
      policy,
      message: `Circuit breaker ${policy} is open${describeEvidence(evidence)}`,
      publicMessage: 'The service is temporarily unavailable',
      retryAfterMs,
    });
    this.failureRate = evidence.failureRate;
    this.lastFailure = evidence.lastFailure;
  }
}
