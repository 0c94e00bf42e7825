import type { Breaker, Probe } from '../circuit-breaker/breaker.js';
import type {
  CircuitBreakerOptions,
  CircuitBreakerSettings,
} from '../circuit-breaker/circuit-breaker.options.js';
import { CircuitBreakerPolicy } from '../circuit-breaker/circuit-breaker.policy.js';
import type { Call } from '../core/call.js';
import { type Identity, Partitions } from '../core/partitions.js';
import { pass, type Step } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import { unlessCancelled } from '../core/wait.js';
import { type Courier, FleetBreaker } from './fleet-breaker.js';

/** The distributed breakers under one name. */
export class FleetBreakers extends Partitions<CircuitBreakerSettings, FleetBreaker> {
  constructor(
    private readonly courier: Courier,
    settings: CircuitBreakerSettings,
    identity: Identity,
  ) {
    class Member extends FleetBreaker {
      constructor(memberSettings: CircuitBreakerSettings, memberIdentity: Identity) {
        super(memberSettings, memberIdentity, courier);
      }
    }
    super(Member, settings, identity);
  }

  override renamed(identity: Identity): FleetBreakers {
    return new FleetBreakers(this.courier, this.settings, identity);
  }
}

/** A circuit breaker whose probes need the fleet's permission. No other call waits for anything. */
export class FleetBreakerPolicy extends CircuitBreakerPolicy {
  constructor(options: CircuitBreakerOptions, courier: Courier) {
    super(options);
    const breakers = new FleetBreakers(courier, this.settings, this.states.identity);
    this.states = breakers as unknown as typeof this.states;
  }

  protected override guard(breaker: Breaker, call: Call, next: Next): Step {
    if (breaker instanceof FleetBreaker) breaker.noteCall();
    return super.guard(breaker, call, next);
  }

  protected override runProbe(probe: Probe, call: Call, next: Next): Promise<unknown> {
    const breaker = probe.owner;
    const claim = breaker instanceof FleetBreaker && breaker.claim(probe);
    if (!claim) return super.runProbe(probe, call, next);
    return unlessCancelled(call, () => claim).then(
      (granted) => {
        const isCurrent = probe.epoch === breaker.epoch;
        if (granted && isCurrent) return super.runProbe(probe, call, next);
        breaker.dropProbe(probe, granted);
        return isCurrent ? breaker.refuse(call) : pass(this.guard(breaker, call, next), next);
      },
      (error: unknown) => {
        breaker.dropProbe(probe, true);
        throw error;
      },
    );
  }
}
