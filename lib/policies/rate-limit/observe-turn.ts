import { type Call, named, type Next } from '../../contract/index.js';
import { subjectOf } from '../../fleet/distributed-state.js';
import type { FleetLink } from '../../fleet/fleet-link.js';
import { ignore } from '../../util/objects.js';
import type { Quota } from './quota.js';
import type { Use } from './rate-limit.options.js';
import { type RateLimitEvent, start } from './rate-limit.policy.js';

/** The call runs at once. Its turn is booked as if it had waited, or it is reported as refused. */
export function observeTurn(
  link: FleetLink | undefined,
  quota: Quota,
  call: Call,
  next: Next,
  use: Use,
): Promise<unknown> {
  const { identity, limit, settings } = quota;
  const { cost } = use;
  const report = (): void => {
    call.emit<RateLimitEvent>({ type: 'rate-limited', ...named(identity) });
  };
  const turn = cost <= limit ? quota.tryTake(call.now, cost) : undefined;
  if (link?.isUp && cost <= limit) {
    const subject = subjectOf(identity);
    const terms = {
      limit,
      intervalMs: Math.ceil(settings.interval),
      maxWaitMs: Math.floor(settings.maxWait),
    };
    const request = { ...terms, token: link.token(), cost, bar: cost, missed: false };
    void link
      .ask({ kind: 'quota', subject }, (state) => state.takeTurn(subject, request))
      .then((booked) => {
        if (booked?.granted === false) report();
      });
  } else if (!turn) {
    if (cost <= limit && quota.waitMs(call.now, cost) <= settings.maxWait)
      quota.enqueue(cost, ignore);
    else report();
  }
  return turn ? start(quota, turn, call, next, use) : next(call);
}
