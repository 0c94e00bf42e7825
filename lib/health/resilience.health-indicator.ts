import { Inject, Injectable } from '@nestjs/common';
import { type HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import { type Shutdown, SHUTDOWN } from '../nest/application/shutdown.js';
import { RUNTIME } from '../nest/application/tokens.js';
import type { Runtime } from '../pipeline/runtime.js';
import { policyHealth } from './policy-health.js';

/** Terminus 11 drops a result whose status it does not know. */
const KNOWS_DEGRADED = 'degraded' in new HealthIndicatorService().check('resilience');

/** Reports breakers and bulkheads to terminus. It counts partitions, and never names them. */
@Injectable()
export class ResilienceHealthIndicator {
  /** @internal */
  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Inject(SHUTDOWN) private readonly shutdown: Shutdown,
  ) {}

  /** `degraded` for an open breaker or a saturated bulkhead; `down` for an open critical breaker. */
  check(): HealthIndicatorResult<'resilience'> {
    const health = policyHealth(this.runtime);
    // Terminus itself says `shutting_down` only once the drain is over.
    if (this.shutdown.begun)
      return { resilience: { ...health, status: 'down', shuttingDown: true } };
    const status = health.status === 'degraded' && !KNOWS_DEGRADED ? 'up' : health.status;
    return { resilience: { ...health, status } };
  }
}
