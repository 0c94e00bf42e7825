import { LatencyHistogram } from './latency-histogram.js';

/**
 * How a call ended for its caller. `refused` is a permanent error, such as a 404; `rejected` means
 * that a breaker, bulkhead or rate limit turned it away.
 */
export type CallOutcome =
  | 'success'
  | 'replayed'
  | 'degraded'
  | 'refused'
  | 'failure'
  | 'timeout'
  | 'rejected'
  | 'cancelled';

const LATENCY_GENERATION_MS = 60_000;
const LATENCY_MIN_SAMPLES = 100;

/** What one method has done since the application started, in fixed memory. */
export class MethodStats {
  readonly calls: Record<CallOutcome, number> = {
    success: 0,
    replayed: 0,
    degraded: 0,
    refused: 0,
    failure: 0,
    timeout: 0,
    rejected: 0,
    cancelled: 0,
  };
  attempts = 0;
  /** How long recent attempts ran, or had run when they were cut. */
  readonly latency = new LatencyHistogram(LATENCY_GENERATION_MS, LATENCY_MIN_SAMPLES);
}
