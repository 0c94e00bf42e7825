import { randomUUID } from 'node:crypto';
import { ResilienceConfigError } from '../../../contract/index.js';
import type { IdempotencyStore, StoredKey } from '../idempotency-store.js';
import { readLabel } from '../label.js';

const METHODS = ['inspect', 'find', 'overrule'] as const;

export type SearchableStore = Required<Pick<IdempotencyStore, (typeof METHODS)[number]>>;

export function isSearchable(store: IdempotencyStore): store is IdempotencyStore & SearchableStore {
  return METHODS.every((method) => method in store && store[method] !== undefined);
}

export function searchable(store: IdempotencyStore, where: string): SearchableStore {
  if (isSearchable(store)) return store;
  throw new ResilienceConfigError(
    where,
    `the idempotency store needs the methods ${METHODS.join(', ')}.`,
  );
}

/** False if the key has changed since it was seen. */
export function overrule(
  store: SearchableStore,
  key: string,
  seen: StoredKey,
  ttlMs: number,
  record?: string,
  label = readLabel(seen.label).head,
): Promise<boolean> {
  const claim = { key, owner: randomUUID(), fingerprint: '', leaseMs: 0, takeOver: false };
  return store.overrule(
    { ...claim, ttlMs: Math.max(1, Math.ceil(ttlMs)), label },
    seen.owner,
    record,
  );
}
