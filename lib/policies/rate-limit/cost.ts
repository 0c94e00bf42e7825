import { type Call, COSTS, now, ResilienceConfigError } from '../../contract/index.js';
import { parseCost } from '../../support/cost.js';
import { refusePromise } from '../../support/options.js';
import type { Quota } from './quota.js';
import type { Use } from './rate-limit.options.js';
import type { Turn } from './turn-log.js';

/** Throws for a cost that is no number, or that no wait could make room for. */
export function costOf(
  estimate: (...args: unknown[]) => unknown,
  { limit, identity, settings }: Quota,
  call: Call,
): number {
  const given = estimate.apply(call.target, call.args as unknown[]);
  refusePromise(given, call.label, 'cost');
  const cost = parseCost(given, `The cost of a call of ${call.label}`);
  if (cost <= limit || settings.observe) return cost;
  throw new ResilienceConfigError(
    call.label,
    `this call costs ${cost}, and all of the rate limit ${identity.policy} is ${limit}, so it can never run.`,
  );
}

/** What is added counts from when it is reported, since a stream may have outlasted its turn. */
export function withCorrection(quota: Quota, turnOf: () => Turn, call: Call, use: Use): Call {
  const added: Turn[] = [];
  let charged = use.cost;
  const correct = (cost: number): void => {
    if (cost === charged) return;
    if (cost > charged) added.push(quota.note(now(), cost - charged));
    let excess = charged - cost;
    for (const turn of excess > 0 ? [turnOf(), ...added].reverse() : []) {
      const amount = Math.min(excess, turn.cost);
      quota.refund(turn, amount);
      excess -= amount;
    }
    charged = cost;
    use.booking?.correct(cost);
  };
  // An enclosing method's quotas are corrected by that method.
  const siblings = call.get(COSTS)?.filter((it) => it.args === call.args) ?? [];
  return call.with(COSTS, [...siblings, { name: quota.identity.policy, args: call.args, correct }]);
}
