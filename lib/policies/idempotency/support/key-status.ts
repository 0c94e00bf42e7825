import { guarded } from '../../../util/objects.js';
import type { StoredKey } from '../idempotency-store.js';
import type { KeyParts } from '../identify.js';
import { detailsIn, readLabel } from '../label.js';
import type { Signature, StepTime } from '../record.js';
import { readLine } from '../steps/line.js';

/** What is known of one key. A key that an earlier release claimed has only `id`, `state` and `expiresAt`. */
export interface KeyStatus extends Partial<Record<keyof KeyParts, string>> {
  /** The key's hash, which names it in events and logs. */
  readonly id: string;
  /** `failed`: it failed in a known way, and a repeat will resume after its finished steps. */
  readonly state: 'running' | 'done' | 'unknown' | 'failed';
  /** When its latest run began. */
  readonly startedAt?: Date;
  readonly finishedAt?: Date;
  readonly expiresAt: Date;
  /** Those that have finished, in order. */
  readonly steps: readonly { readonly name: string; readonly finishedAt: Date }[];
}

export function stepsOf({ record, steps }: StoredKey): StepTime[] {
  const read = (): readonly StepTime[] | undefined =>
    record === undefined
      ? steps.map((it) => readLine(it).time)
      : (JSON.parse(record) as Signature).steps;
  // A command that was sent twice has added its step twice.
  return [...new Map(guarded(read))];
}

export function statusOf(id: string, stored: StoredKey): KeyStatus {
  const { state } = stored;
  const { startedAt, ttlMs } = readLabel(stored.label);
  const { key, scope, tenant, instance } = detailsIn(stored.label);
  const expiresAt = Date.now() + stored.expiresInMs;
  const finishedAt =
    state === 'done' && ttlMs ? Math.max(startedAt ?? 0, expiresAt - ttlMs) : undefined;
  const dateOf = (time: number | undefined): Date | undefined =>
    time === undefined ? time : new Date(time);
  const known = {
    key,
    scope,
    tenant,
    instance,
    startedAt: dateOf(startedAt),
    finishedAt: dateOf(finishedAt),
  };
  return {
    id,
    state,
    ...Object.fromEntries(Object.entries(known).filter(([, value]) => value !== undefined)),
    expiresAt: new Date(expiresAt),
    steps: stepsOf(stored).map(([name, at]) => ({ name, finishedAt: new Date(at) })),
  };
}
