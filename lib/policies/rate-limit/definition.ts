import {
  type Call,
  definePolicy,
  type Next,
  now,
  type Schema,
  stateful,
  type Step,
  warning,
} from '../../contract/index.js';
import { fleetLinkFor } from '../../fleet/fleet-link.js';
import { costOf } from './cost.js';
import { bookTurn } from './fleet-rate-limit.policy.js';
import { observeTurn } from './observe-turn.js';
import { Quota } from './quota.js';
import {
  rateLimitSchema,
  type RateLimitSettings,
  validateRateLimit,
} from './rate-limit.options.js';
import { type RateLimitEvent, rejectOverQuota, takeTurn } from './rate-limit.policy.js';

/** Keeps our calls within a dependency's quota. */
export const outboundRateLimit = definePolicy<RateLimitSettings, Quota, RateLimitEvent>({
  key: 'outboundRateLimit',
  decorator: 'OutboundRateLimit',
  // What is still missing after the merge, `validate` refuses.
  schema: rateLimitSchema as Schema<RateLimitSettings>,
  stackable: true,
  validate: validateRateLimit,
  state: { create: (settings, identity) => new Quota(settings, identity), except: ['cost'] },
  create(settings, { states, services, moduleOptions, isStacked }) {
    const link = fleetLinkFor(settings, services, moduleOptions);
    const { cost: estimate } = settings;
    const usual = { cost: 1, isEstimate: false, isStacked };
    const guard = (quota: Quota, call: Call, next: Next): Step => {
      quota.refresh();
      const use = estimate
        ? { cost: costOf(estimate, quota, call), isEstimate: true, isStacked }
        : usual;
      if (settings.observe) return observeTurn(link, quota, call, next, use);
      return link ? bookTurn(link, quota, call, next, use) : takeTurn(quota, call, next, use);
    };
    // The fleet remembers every partition, so there is need of room only while it is out of reach.
    const withoutRoom = (call: Call, next: Next, partition: string): Step =>
      link?.isUp || settings.observe
        ? guard(states.create(partition), call, next)
        : rejectOverQuota({ ...states.identity, partition }, call, settings.interval);
    return { policy: stateful(states, settings, guard, withoutRoom) };
  },
  events: {
    'rate-limit-paused': warning(
      ({ policy, pauseMs }) => `Rate limit ${policy} is paused for ${pauseMs} ms after a 429`,
    ),
    'rate-limited': warning(({ policy }) => `Rate limit ${policy} is reached and turns calls away`),
  },
  inspect: {
    section: 'rateLimits',
    read: (quota) => ({ used: quota.usedAt(now()), queued: quota.queued, limit: quota.limit }),
    metric: 'rate_limit',
    gauges: {
      used: {
        description: 'Attempts, or their cost, that this instance started in the last interval',
      },
      queued: { description: 'Calls that wait for a turn' },
      limit: { description: 'Attempts that may start in one interval' },
    },
    health: ['used', 'queued', 'limit'],
    summarise(quota) {
      const { limit, queued } = quota;
      const used = quota.usedAt(now());
      return {
        text: `${used} of ${limit} used${queued > 0 ? ` · ${queued} queued` : ''}`,
        load: used / limit,
      };
    },
  },
  caption: {
    label: 'Rate limit',
    value: '{limit} per {interval:ms}',
    wait: { what: 'rate-limit', option: 'maxWait' },
  },
});
