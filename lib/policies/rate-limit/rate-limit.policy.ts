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
import type { Quota } from './quota.js';
import { RateLimitedError } from './rate-limited.error.js';

const LATE_START_MS = 20;

export interface RateLimitEvent extends PolicyEvent {
  readonly type: 'rate-limited';
}

/** How one method uses a quota. */
export interface Use {
  /** Whether another limit comes further in. */
  readonly isStacked: boolean;
  /** For a turn that goes unused. */
  readonly giveBack?: () => void;
}

/** Above another limit, a turn counts from when the method starts, and not at all if it never does. */
export function start(quota: Quota, call: Call, next: Next, use: Use): Promise<unknown> {
  if (!use.isStacked) return next(call);
  let settle: ReturnType<Quota['hold']> | undefined = quota.hold();
  const wrap =
    (work: Work) =>
    (attempt: Call): unknown => {
      settle?.(attempt.now);
      settle = undefined;
      return work(attempt);
    };
  return next(call.derive({ wrap })).finally(() => {
    if (settle) use.giveBack?.();
    settle?.(undefined);
  });
}

export function takeTurn(quota: Quota, call: Call, next: Next, use: Use): Promise<unknown> {
  if (quota.tryTake(call.now)) return start(quota, call, next, use);
  const waitMs = quota.waitMs(call.now);
  if (waitMs > quota.settings.maxWait || waitMs >= call.remainingMs)
    return rejectOverQuota(quota.identity, call, waitMs);
  return waitForTurn(quota, call, next, use);
}

export function waitForTurn(quota: Quota, call: Call, next: Next, use: Use): Promise<unknown> {
  const join = whileClosed<true>(call, (admit) =>
    quota.enqueue(() => {
      admit(true);
    }),
  );
  // Nobody knows for how long the turns ahead will be held.
  const limitMs = use.isStacked ? quota.settings.maxWait + LATE_START_MS : undefined;
  return queueUp(call, limitMs, join).then((admitted) => {
    if (!admitted) return rejectOverQuota(quota.identity, call, quota.waitMs(call.now));
    // A call that was admitted with this one may have blocked the event loop since.
    const admittedAt = call.now;
    if (call.tick() - admittedAt > LATE_START_MS) quota.note(call.now);
    return start(quota, call, next, use);
  });
}

export function rejectOverQuota(identity: Identity, call: Call, waitMs: number): Promise<never> {
  const rejection = rejectedByBreaker(call);
  if (rejection) return rejection;
  call.emit<RateLimitEvent>({ type: 'rate-limited', ...named(identity) });
  return call.reject(withoutStack(() => new RateLimitedError(identity.policy, Math.ceil(waitMs))));
}
