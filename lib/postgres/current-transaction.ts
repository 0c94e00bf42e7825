import { AsyncLocalStorage } from 'node:async_hooks';
import { ResilienceConfigError } from '../classify/errors.js';
import { processWide } from '../util/process-wide.js';
import type { PostgresClient } from './postgres-client.js';

const current = processWide('transaction', () => new AsyncLocalStorage<{ open?: object }>());

/**
 * The open transaction of the nearest `@Idempotent({ transactional: true })` method: a pg client,
 * or what the store's `transaction` option passed to `run`. Elsewhere it throws.
 */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- names an ORM's type
export function currentTransaction<Transaction = PostgresClient>(): Transaction {
  const holder = current.getStore();
  if (holder?.open) return holder.open as Transaction;
  throw new ResilienceConfigError(
    'currentTransaction()',
    holder
      ? 'the transaction has ended. Await this work before the method returns.'
      : 'no transaction is open. Call it below a method with @Idempotent({ transactional: true }).',
  );
}

export function isInTransaction(): boolean {
  return current.getStore()?.open !== undefined;
}

export async function withTransaction<T>(open: object, work: () => Promise<T>): Promise<T> {
  const holder: { open?: object } = { open };
  try {
    return await current.run(holder, work);
  } finally {
    // What the method left running must not reach a connection that now serves another call.
    holder.open = undefined;
  }
}
