import { ResilienceConfigError } from '../classify/errors.js';
import { Transaction, type TransactionAccess, transactionContext } from '../context/transaction.js';
import { unitTest } from '../context/unit-test.js';
import type { PostgresClient } from './postgres-client.js';
import type { OrmHooks } from './postgres-idempotency.options.js';
import type { Session } from './session.js';

/** The transaction or savepoint of one attempt of a transactional method. */
export class AttemptTransaction extends Transaction {
  constructor(
    /** Stands for the store that has opened it. */
    readonly store: object,
    readonly session: Session,
    override readonly access: TransactionAccess & OrmHooks & { readonly handle: object },
    parent?: Transaction,
  ) {
    super(access, parent);
  }
}

/** By shape, as the other copy of this package has another class for it. */
export function isAttempt(transaction: Transaction): transaction is AttemptTransaction {
  return 'session' in transaction;
}

/** The nearest one, even if it has ended. */
function nearestAttempt(): AttemptTransaction | undefined {
  for (let at = transactionContext(); at; at = at.outer) if (isAttempt(at)) return at;
  return undefined;
}

/**
 * The open transaction of the nearest `@Idempotent({ transactional: true })` method: a pg client,
 * or the object that the store's adapter gives. Elsewhere it throws.
 */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- names an ORM's type
export function currentTransaction<Handle = PostgresClient>(): Handle {
  const found = nearestAttempt();
  // What the method left running must not reach a connection that now serves another call.
  if (found?.isOpen && found.root.isOpen) {
    found.touch();
    return found.access.handle as Handle;
  }
  if (unitTest.current) {
    const problem =
      'the decorators pass through. Give it a mock, as in passThrough({ transaction: { query } }).';
    if (unitTest.current.transaction === undefined)
      throw new ResilienceConfigError('currentTransaction()', problem);
    return unitTest.current.transaction as Handle;
  }
  throw new ResilienceConfigError(
    'currentTransaction()',
    found
      ? 'the transaction has ended. Await this work before the method returns.'
      : 'no transaction is open. Call it below a method with @Idempotent({ transactional: true }).',
  );
}
