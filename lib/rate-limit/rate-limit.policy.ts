import type { Call } from '../core/call.js';
import { withoutStack } from '../core/errors.js';
import { parse } from '../core/options.js';
import { named } from '../core/partitions.js';
import type { Next } from '../core/policy.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { queueUp } from '../core/wait.js';
import { Quota } from './quota.js';
import {
  type OutboundRateLimitOptions,
  rateLimitProblem,
  rateLimitSchema,
  type RateLimitSettings,
} from './rate-limit.options.js';
import { RateLimitedError } from './rate-limited.error.js';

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
    return queueUp<true>(call, undefined, (admit) =>
      quota.enqueue(() => {
        admit(true);
      }),
    ).then((admitted) => (admitted ? next(call) : refuse(quota, call)));
  }
}

export function refuse(quota: Quota, { invocation }: Call, waitMs?: number): Promise<never> {
  const { identity } = quota;
  const retryAfterMs = Math.ceil(waitMs ?? quota.waitMs(invocation.now));
  invocation.emit({ type: 'rate-limited', ...named(identity) });
  return invocation.turnAway(
    withoutStack(() => new RateLimitedError(identity.policy, retryAfterMs)),
  );
}
