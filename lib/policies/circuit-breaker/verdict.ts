import { isIdempotencyError, isTimeout, ownErrorIn, readError } from '../../classify/classify.js';
import { isResilienceError } from '../../classify/errors.js';
import type { Call } from '../../contract/index.js';
import { stalledMs, wasStalled } from '../../support/time/stalls.js';
import type { Breaker } from './breaker.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';
import { FAILED, SLOW, SUCCEEDED, type Verdict } from './outcome-window.js';

export type RecordIf = CircuitBreakerSettings['recordIf'];

/** What a failed attempt says of the dependency, if anything. */
export function judge(
  breaker: Breaker,
  attempt: Call,
  error: unknown,
  recordIf: RecordIf,
): Verdict | undefined {
  const { startedAt, cancellation, services, now } = attempt;
  const slow = slowness(breaker, attempt);
  const isFailure = (byDefault: boolean): boolean =>
    Boolean((recordIf && services.ask('recordIf', () => recordIf(error) ?? false)) ?? byDefault);

  // Time ran out while we were not listening, so the dependency may well have answered.
  const isOurStall = startedAt !== undefined && wasStalled(startedAt, now);
  if (isOurStall && (cancellation ?? isTimeout(error))) return undefined;

  if (cancellation) {
    // An attempt that was left only a sliver of a shared timeout is not to blame.
    const { timeoutMs = Infinity } = cancellation;
    const hung = startedAt !== undefined && now - startedAt >= timeoutMs / 2;
    if (hung && isFailure(true)) return FAILED | slow;
    return slow === SLOW ? SLOW : undefined;
  }

  // Our own policies kept it from the dependency, whatever `recordIf` thinks.
  if (startedAt === undefined && isResilienceError(error)) return undefined;
  const kind = attempt.classify(error);
  if (kind === 'cancelled' || isIdempotencyError(error) || readError(error)?.inProgress)
    return undefined;
  if (isResilienceError(ownErrorIn(error), 'SHARED_WORK_CANCELLED')) return undefined;
  if (isFailure(kind === 'transient')) return FAILED | slow;
  return startedAt === undefined || kind === 'bug' || kind === 'shed' ? undefined : slow;
}

export function slowness({ settings }: Breaker, { startedAt, now }: Call): Verdict {
  const limit = settings.slowCall?.duration;
  if (limit === undefined || startedAt === undefined) return SUCCEEDED;
  const tookMs = now - startedAt;
  return tookMs > limit && tookMs - stalledMs(startedAt, now) > limit ? SLOW : SUCCEEDED;
}
