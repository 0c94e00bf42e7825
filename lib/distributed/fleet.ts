import type { Host } from '../core/host.js';
import type { StatefulPolicy } from '../core/stateful.policy.js';
import type { UserValue } from '../core/types.js';
import { BreakerSync } from './breaker-sync.js';
import type { DistributedState } from './distributed-state.js';
import { FleetBreakerPolicy, FleetBreakers } from './fleet-breaker.policy.js';
import { FleetBulkheadPolicy } from './fleet-bulkhead.policy.js';
import { FleetLink } from './fleet-link.js';
import { FleetRateLimitPolicy } from './fleet-rate-limit.policy.js';

/** The distributed policies of one application. It sends nothing until there is one. */
export class Fleet {
  private readonly link: FleetLink;
  private readonly breakers: BreakerSync;

  constructor(state: DistributedState, host: Host) {
    this.link = new FleetLink(state, host);
    this.breakers = new BreakerSync(this.link);
  }

  createPolicy(stage: string, options: object): StatefulPolicy<UserValue, UserValue> {
    this.link.startWatching();
    if (stage === 'circuitBreaker') return new FleetBreakerPolicy(options, this.breakers);
    if (stage === 'bulkhead') return new FleetBulkheadPolicy(options, this.link);
    return new FleetRateLimitPolicy(options, this.link);
  }

  /** Keeps the distributed ones among these breakers up to date, and no others. */
  follow(breakers: readonly object[]): void {
    this.breakers.follow(breakers.filter((named) => named instanceof FleetBreakers));
  }

  close(): void {
    this.link.close();
    this.breakers.close();
  }
}
