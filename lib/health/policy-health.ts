import type { Runtime } from '../pipeline/runtime.js';

export type Status = 'up' | 'degraded' | 'down';

export interface Health {
  readonly status: Status;
  readonly [detail: string]: unknown;
}

export function worst(statuses: readonly Status[]): Status {
  return (['down', 'degraded'] as const).find((status) => statuses.includes(status)) ?? 'up';
}

/** How the policies are doing. It counts partitions, and never names them. */
export function policyHealth(runtime: Runtime): Health {
  const impairments = [...runtime.services.impairments];
  const statuses: Status[] = impairments.length > 0 ? ['degraded'] : [];
  const sections = runtime.inspect().map(({ inspection, all }): [string, unknown] => {
    const { section, health, trouble } = inspection;
    const entries = all
      .filter(({ identity }) => !identity.observed)
      .map((states): [string, unknown] => {
        const each = states.all();
        const troubles = each.flatMap((state) => trouble?.status(state) ?? []);
        statuses.push(worst(troubles));
        const readings = states.single && inspection.read(states.single);
        const details = readings
          ? Object.fromEntries(health.map((field) => [field, readings[field]]))
          : { partitions: each.length, ...(trouble && { [trouble.name]: troubles.length }) };
        return [states.identity.policy, details];
      });
    return [section, Object.fromEntries(entries)];
  });
  return {
    status: worst(statuses),
    ...Object.fromEntries(sections),
    ...(impairments.length > 0 && { impairments }),
  };
}
