import type { Call } from '../core/call.js';
import { withoutStack } from '../core/errors.js';
import { parse } from '../core/options.js';
import { type Identity, named } from '../core/partitions.js';
import type { Next } from '../core/policy.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { queueUp, refusedByBreaker, whileClosed } from '../core/wait.js';
import { Quota } from './quota.js';
import {
  type OutboundRateLimitOptions,
  rateLimitProblem,
  rateLimitSchema,
  type RateLimitSettings,
} from './rate-limit.options.js';
import { RateLimitedError } from './rate-limited.error.js';

const LATE_START_MS = 20;

/** Keeps our calls within a dependency's quota. */
export class OutboundRateLimitPolicy extends StatefulPolicy<RateLimitSettings, Quota> {
  constructor(options: OutboundRateLimitOptions) {
    const settings = parse(rateLimitSchema, options, 'OutboundRateLimitPolicy', rateLimitProblem);
    super(settings as RateLimitSettings, Quota);
  }

  protected guard(quota: Quota, call: Call, next: Next): Promise<unknown> {
    const time = call.invocation.now;
    if (quota.tryTake(time)) return next(call);

    const waitMs = quota.waitMs(time);
    if (waitMs > quota.settings.maxWait || waitMs >= call.remainingMs) return refuse(quota, call);
    return waitForTurn(quota, call, next);
  }

  protected withoutRoom(call: Call, _next: Next, partition: string): Promise<unknown> {
    const { identity, settings } = this.states;
    return turnAway({ ...identity, partition }, call, settings.interval);
  }
}

export function waitForTurn(quota: Quota, call: Call, next: Next): Promise<unknown> {
  const { invocation } = call;
  const join = whileClosed<true>(call, (admit) =>
    quota.enqueue(() => {
      admit(true);
    }),
  );
  return queueUp(call, undefined, join).then((admitted) => {
    if (!admitted) return refuse(quota, call);
    // A call that was admitted with this one may have blocked the event loop since.
    const admittedAt = invocation.now;
    if (invocation.tick() - admittedAt > LATE_START_MS) quota.note(invocation.now);
    return next(call);
  });
}

export function refuse(quota: Quota, call: Call, waitMs?: number): Promise<never> {
  return (
    refusedByBreaker(call) ??
    turnAway(quota.identity, call, waitMs ?? quota.waitMs(call.invocation.now))
  );
}

function turnAway(identity: Identity, { invocation }: Call, waitMs: number): Promise<never> {
  invocation.emit({ type: 'rate-limited', ...named(identity) });
  return invocation.turnAway(
    withoutStack(() => new RateLimitedError(identity.policy, Math.ceil(waitMs))),
  );
}
