import { Inject, Injectable } from '@nestjs/common';
import { type HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import { RUNTIME } from '../application/tokens.js';
import type { Runtime } from '../pipeline/runtime.js';

type Status = 'up' | 'degraded' | 'down';

/** Terminus 11 drops a result whose status it does not know. */
const KNOWS_DEGRADED = 'degraded' in new HealthIndicatorService().check('resilience');

/** Reports breakers and bulkheads to terminus. It counts partitions, and never names them. */
@Injectable()
export class ResilienceHealthIndicator {
  /** @internal */
  constructor(@Inject(RUNTIME) private readonly runtime: Runtime) {}

  /** `degraded` for an open breaker or a saturated bulkhead; `down` for an open critical breaker. */
  check(): HealthIndicatorResult<'resilience'> {
    const { states } = this.runtime;
    const statuses = new Set<Status>();

    const circuitBreakers = states.of('circuitBreaker').map((breakers) => {
      const all = breakers.all().map(({ state }) => state);
      const open = all.filter((state) => state === 'open').length;
      if (open > 0) statuses.add(breakers.settings.critical ? 'down' : 'degraded');
      const details = breakers.whole ? { state: all[0] } : { partitions: all.length, open };
      return [breakers.identity.policy, details] as const;
    });

    const bulkheads = states.of('bulkhead').map((partitions) => {
      const { whole } = partitions;
      const all = partitions.all();
      const saturated = all.filter((slots) => slots.saturated).length;
      if (saturated > 0) statuses.add('degraded');
      const details = whole
        ? { active: whole.active, queued: whole.queued, limit: whole.limit }
        : { partitions: all.length, saturated };
      return [partitions.identity.policy, details] as const;
    });

    let status: Status = statuses.has('degraded') && KNOWS_DEGRADED ? 'degraded' : 'up';
    if (statuses.has('down')) status = 'down';
    return {
      resilience: {
        status,
        circuitBreakers: Object.fromEntries(circuitBreakers),
        bulkheads: Object.fromEntries(bulkheads),
      },
    };
  }
}
