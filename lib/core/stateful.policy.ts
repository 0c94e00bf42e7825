import type { Call } from './call.js';
import { mapKey } from './fingerprint.js';
import { ResilienceConfigError } from './errors.js';
import { standaloneHost } from './host.js';
import { Partitions, type SharingSettings, type State, type StateClass } from './partitions.js';
import type { Step } from './passage.js';
import { type Next, SteppingPolicy } from './policy.js';
import { tenantOf } from './tenant.js';

export const NEEDS_DISTRIBUTED_STATE =
  'option "distributed" needs an application with ResilienceModule.forRoot({ distributedState: ' +
  'new RedisDistributedState(client) }), and works in its decorators, presets and ' +
  'ResilientHttpModule clients.';

/** A policy with a breaker, bulkhead, limit or budget behind it, which others may share. */
export abstract class StatefulPolicy<
  Settings extends SharingSettings & { name?: string; distributed?: boolean },
  T extends State<Settings>,
> extends SteppingPolicy {
  /** @internal An application replaces these with the ones that it keeps under the same name. */
  states: Partitions<Settings, T>;

  protected constructor(
    protected readonly settings: Settings,
    stateClass: StateClass<Settings, T>,
  ) {
    super();
    if (settings.distributed)
      throw new ResilienceConfigError(new.target.name, NEEDS_DISTRIBUTED_STATE);
    const identity = { host: standaloneHost, policy: settings.name ?? new.target.name };
    this.states = new Partitions(stateClass, settings, identity);
  }

  /** @internal */
  step(call: Call, next: Next): Step {
    const { cancellation } = call;
    if (cancellation) return Promise.reject(call.cancelledError(cancellation));
    const { whole } = this.states;
    if (whole) return this.guard(whole, call, next);
    let partition: string;
    try {
      // Each method brings its own `partitionBy`.
      const { partitionBy } = this.settings;
      const { invocation, args } = call;
      const value =
        partitionBy === 'tenant'
          ? tenantOf(invocation)
          : partitionBy?.apply(invocation.target, args as []);
      partition = mapKey(value ?? '');
    } catch (error) {
      return Promise.reject(error);
    }
    const state = this.states.get(partition);
    return state ? this.guard(state, call, next) : this.withoutRoom(call, next, partition);
  }

  /** For a call whose partition is new, while all `maxPartitions` are busy. */
  protected abstract withoutRoom(call: Call, next: Next, partition: string): Step;

  protected abstract guard(state: T, call: Call, next: Next): Step;
}
