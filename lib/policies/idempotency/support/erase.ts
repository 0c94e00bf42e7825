import type { Erased, Subject } from '../../../contract/index.js';
import type { IdempotencyStore } from '../idempotency-store.js';
import { subjectTag } from '../label.js';
import { unreadableRecord } from '../record.js';
import { overrule, searchable } from './searchable.js';

const ERASED = unreadableRecord('it was erased');

/** Puts a marker in the place of each record and all steps, so that a duplicate still does not run. */
export async function eraseRecords(
  given: IdempotencyStore,
  { scope, tenant }: Subject,
): Promise<Partial<Erased>> {
  const store = searchable(given, 'erase()');
  const counts = { records: 0, running: 0 };
  const erase = async (key: string): Promise<void> => {
    const found = await store.inspect(key);
    if (!found) return;
    if (
      found.state !== 'running' &&
      (await overrule(store, key, found, found.expiresInMs, ERASED, ''))
    ) {
      counts.records++;
    } else {
      counts.running++;
    }
  };
  for await (const key of store.find(subjectTag(scope, tenant))) await erase(key);
  return counts;
}
