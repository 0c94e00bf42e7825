import { ownErrorIn } from '../classify/classify.js';
import type { ResilienceError } from '../classify/errors.js';

const NOT_NOW = ['IDEMPOTENCY_KEY_IN_USE', 'IDEMPOTENCY_STORE_UNAVAILABLE'];

/** Our own error, if it says that a call was not let in, and that a later one may be. */
export function refusalIn(error: unknown): ResilienceError | undefined {
  const own = ownErrorIn(error);
  if (!own) return undefined;
  const wasOnlyQueued = own.code === 'TIMEOUT' && !own.mayHaveActed;
  return own.kind === 'shed' || wasOnlyQueued || NOT_NOW.includes(own.code) ? own : undefined;
}
