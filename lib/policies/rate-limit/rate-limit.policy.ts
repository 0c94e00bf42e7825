import {
  type Call,
  type Identity,
  named,
  type Next,
  type PolicyEvent,
  queueUp,
  rejectedByBreaker,
  whileClosed,
  withoutStack,
  type Work,
} from '../../contract/index.js';
import { withCorrection } from './cost.js';
import { type PauseEvent, pausing } from './pause.js';
import type { Quota } from './quota.js';
import type { Use } from './rate-limit.options.js';
import { RateLimitedError } from './rate-limited.error.js';
import type { Turn } from './turn-log.js';

const LATE_START_MS = 20;

export type RateLimitEvent = (PolicyEvent & { readonly type: 'rate-limited' }) | PauseEvent;

/** Above another limit, a turn counts from when the method starts, and not at all if it never does. */
export function start(
  quota: Quota,
  given: Turn,
  call: Call,
  next: Next,
  use: Use,
): Promise<unknown> {
  let turn = given;
  const run = quota.settings.pauseOnRetryAfter ? pausing(quota, next, use) : next;
  const inner = use.isEstimate ? withCorrection(quota, () => turn, call, use) : call;
  if (!use.isStacked) return run(inner);
  let settle: ReturnType<Quota['hold']> | undefined = quota.hold(turn);
  const wrap =
    (work: Work) =>
    (attempt: Call): unknown => {
      turn = settle?.(attempt.now) ?? turn;
      settle = undefined;
      return work(attempt);
    };
  return run(inner.derive({ wrap })).finally(() => {
    if (settle) use.booking?.giveBack();
    settle?.(undefined);
  });
}

export function takeTurn(quota: Quota, call: Call, next: Next, use: Use): Promise<unknown> {
  const { cost } = use;
  const time = call.now;
  const turn = quota.tryTake(time, cost);
  if (turn) return start(quota, turn, call, next, use);
  const waitMs = quota.waitMs(time, cost);
  const judgedMs = quota.queued > 0 ? quota.waitMs(time, quota.barFor(time, cost)) : waitMs;
  if (judgedMs <= longestWaitMs(quota, call) && waitMs < call.remainingMs)
    return waitForTurn(quota, call, next, use);
  if (judgedMs > quota.settings.maxWait) quota.noteRefusal(time, cost);
  return rejectOverQuota(quota.identity, call, waitMs);
}

/** A retry that has waited out a pause may come back a moment before its end. */
export function longestWaitMs({ settings }: Quota, call: Call): number {
  return settings.pauseOnRetryAfter && call.attempt > 1
    ? Math.max(settings.maxWait, LATE_START_MS)
    : settings.maxWait;
}

export function waitForTurn(quota: Quota, call: Call, next: Next, use: Use): Promise<unknown> {
  const { cost, isStacked, isEstimate } = use;
  const join = whileClosed<Turn>(call, (admit) => quota.enqueue(cost, admit));
  // Turns ahead may be held, corrected or paused, so the wait that was foreseen may not hold.
  const mayGrow = isStacked || isEstimate || quota.settings.pauseOnRetryAfter;
  const limitMs = mayGrow ? longestWaitMs(quota, call) + LATE_START_MS : undefined;
  return queueUp(call, limitMs, join).then((turn) => {
    if (!turn) {
      use.booking?.giveBack();
      return rejectOverQuota(quota.identity, call, quota.waitMs(call.now, cost));
    }
    // A call that was admitted with this one may have blocked the event loop since.
    const admittedAt = call.now;
    if (call.tick() - admittedAt > LATE_START_MS) quota.note(call.now, cost);
    return start(quota, turn, call, next, use);
  });
}

export function rejectOverQuota(identity: Identity, call: Call, waitMs: number): Promise<never> {
  const rejection = rejectedByBreaker(call);
  if (rejection) return rejection;
  call.emit<RateLimitEvent>({ type: 'rate-limited', ...named(identity) });
  return call.reject(withoutStack(() => new RateLimitedError(identity.policy, Math.ceil(waitMs))));
}
