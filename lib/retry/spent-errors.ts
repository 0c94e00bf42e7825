import { type Call, invocationsFrom } from '../core/call.js';
import { causeChain } from '../classify/cause-chain.js';
import { guarded } from '../core/types.js';

/** A long call may see many inner retries give up; only the latest can still be on their way out. */
const MAX_REMEMBERED = 100;

/** Tells the retries around this call, here and in the calling service, not to repeat the work. */
export function markSpent(call: Call, error: unknown): void {
  for (const invocation of invocationsFrom(call)) {
    const errors = (invocation.spentErrors ??= []);
    if (errors.push(error) > MAX_REMEMBERED) errors.shift();
  }
  call.invocation.inbound?.noteRetriesSpent();
}

/** Whether a retry gave up on this failure, or on its cause, during this call. */
export function isSpent(call: Call, error: unknown): boolean {
  const { spentErrors, spentIf } = call.invocation;
  if (!spentErrors) return false;
  if (spentIf?.(error)) return true;
  const chain = causeChain(error);
  // A cause that is no object, such as a string, is not in the chain.
  const lastCause = guarded(() => chain.at(-1)?.cause);
  return [error, ...chain, lastCause ?? error].some((link) => spentErrors.includes(link));
}
