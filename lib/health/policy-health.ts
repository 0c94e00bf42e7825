import type { Runtime } from '../pipeline/runtime.js';

export type Status = 'up' | 'degraded' | 'down';

export interface Health {
  readonly status: Status;
  readonly [detail: string]: unknown;
}

export function worst(statuses: readonly Status[]): Status {
  return (['down', 'degraded'] as const).find((status) => statuses.includes(status)) ?? 'up';
}

/** How breakers and bulkheads are doing. It counts partitions, and never names them. */
export function policyHealth({ states, host }: Runtime): Health {
  const impairments = [...host.impairments];
  const statuses: Status[] = impairments.length > 0 ? ['degraded'] : [];

  const circuitBreakers = states.of('circuitBreaker').map((breakers) => {
    const all = breakers.all().map(({ state }) => state);
    const open = all.filter((state) => state === 'open').length;
    if (open > 0) statuses.push(breakers.settings.critical ? 'down' : 'degraded');
    const details = breakers.whole ? { state: all[0] } : { partitions: all.length, open };
    return [breakers.identity.policy, details] as const;
  });

  const bulkheads = states.of('bulkhead').map((partitions) => {
    const { whole } = partitions;
    const all = partitions.all();
    const saturated = all.filter((slots) => slots.saturated).length;
    if (saturated > 0) statuses.push('degraded');
    const details = whole
      ? { active: whole.active, queued: whole.queued, limit: whole.limit }
      : { partitions: all.length, saturated };
    return [partitions.identity.policy, details] as const;
  });

  return {
    status: worst(statuses),
    circuitBreakers: Object.fromEntries(circuitBreakers),
    bulkheads: Object.fromEntries(bulkheads),
    ...(impairments.length > 0 && { impairments }),
  };
}
