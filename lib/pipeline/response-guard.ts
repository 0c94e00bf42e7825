import type { Call } from '../core/call.js';
import { isResilienceError } from '../core/errors.js';
import type { Passage } from '../core/passage.js';
import { SteppingPolicy } from '../core/policy.js';
import { ignore } from '../core/types.js';

/** Hands a route's response over to the error or fallback that answers for its handler. */
export class ResponseGuard extends SteppingPolicy {
  step(call: Call): Passage {
    return { call, succeeded: ignore, failed: takeOver };
  }
}

function takeOver(this: Passage, error: unknown): undefined {
  const { invocation, cancellation } = this.call;
  const writer = invocation.route?.writer;
  writer?.dropLateWrites(invocation);
  // Nest would end the response as if it were whole.
  if (cancellation ?? isResilienceError(error, 'TIMEOUT')) writer?.abortIfPartial();
}
