import { tenantOf } from '../context/index.js';
import type { Call, Next, Policy, Step } from '../core/index.js';
import type { Partitions, SharingSettings, State } from '../support/partitions.js';
import { mapKey } from '../support/values/fingerprint.js';

/**
 * A policy that finds each call's state, by the method's own `partitionBy`, and hands it to `guard`.
 * `withoutRoom` gets a call whose partition is new while all `maxPartitions` are busy. By default,
 * such partitions share one state.
 */
export function stateful<Settings extends SharingSettings, T extends State<Settings>>(
  states: Partitions<Settings, T>,
  { partitionBy, observe }: SharingSettings,
  guard: (state: T, call: Call, next: Next) => Step,
  withoutRoom: (call: Call, next: Next, partition: string) => Step = (call, next) =>
    guard(states.overflow, call, next),
): Policy {
  const { single } = states;
  const policy: Policy = {
    cooperative: true,
    intercept(call, next) {
      call.throwIfCancelled();
      if (single) return guard(single, call, next);
      const value =
        partitionBy === 'tenant'
          ? tenantOf(call)
          : partitionBy?.apply(call.target, call.args as []);
      const partition = mapKey(value ?? '');
      const state = states.get(partition);
      return state ? guard(state, call, next) : withoutRoom(call, next, partition);
    },
  };
  return observe ? harmless(policy) : policy;
}

/** A policy that only observes must not fail a call, even through a function of the user's. */
function harmless(policy: Policy): Policy {
  return {
    cooperative: true,
    intercept(call, next) {
      call.throwIfCancelled();
      try {
        return policy.intercept(call, next);
      } catch (error) {
        call.services.log.fault(`A policy that observes ${call.label} failed`, error);
        return next(call);
      }
    },
  };
}
