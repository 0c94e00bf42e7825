import { messageOf } from '../../classify/errors.js';
import type { Runtime } from '../../pipeline/runtime.js';
import { withinMs } from '../../support/time/repeater.js';
import type { WatchedHost } from '../internals/transaction-hosts.js';

const PATIENCE_MS = 5000;

/** Fails boot if transactional methods cannot work. A database that is only down does not. */
export async function checkTransactions(
  runtime: Runtime,
  hosts: readonly WatchedHost[],
): Promise<void> {
  if (hosts.length > 0) await withinMs(PATIENCE_MS, Promise.all(hosts.map((host) => host.probe())));
  const store = runtime.configuration.idempotency?.store;
  const isTransactional = runtime.pipelines.some(({ description }) =>
    description.some(({ kind, settings }) => kind === 'idempotent' && settings.transactional),
  );
  if (!store?.verify || !isTransactional) return;

  const hasTransactionHost = hosts.some((host) => host.mayBePostgres);
  try {
    const verified = store.verify({ hasTransactionHost }).then(() => true);
    if (!(await withinMs(PATIENCE_MS, verified))) throw new Error('the database did not answer');
  } catch (error) {
    if (error instanceof Error && error.name === 'ResilienceConfigError') throw error;
    runtime.services.log.warnOnce(
      `The store's transactions could not be checked: ${messageOf(error)}`,
    );
  }
}
