import { isTransactionConflict } from '../classify/classify.js';
import type { Transaction } from '../context/transaction.js';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import type { RunSql } from '../support/sql.js';
import { unitOfWorkOf } from '../support/unit-of-work.js';
import { AttemptTransaction } from './current-transaction.js';
import type { Pins } from './pins.js';
import type { OpenTransaction, OrmHooks } from './postgres-idempotency.options.js';
import type { Session } from './session.js';

/** An open transaction, as an adapter or the pool has given it. */
export interface Opened extends OrmHooks {
  readonly handle: object;
  readonly session: Session;
  readonly reportsStatements?: boolean;
}

/** One run of a method in a transaction or savepoint. It keeps its outcome, which an ORM may wrap or swallow. */
export class Attempt {
  transaction: AttemptTransaction | undefined;
  saved: string | undefined;
  lost = false;
  failure: { readonly error: unknown } | undefined;

  constructor(
    private readonly pins: Pins,
    readonly claim: IdempotencyClaim,
    private readonly work: () => Promise<string>,
    readonly signal: AbortSignal,
  ) {}

  /** Runs the method and writes its record. Throws if that must be rolled back. */
  async runIn(
    opened: Opened,
    stopBeating?: () => Promise<unknown>,
    parent?: Transaction,
  ): Promise<void> {
    const { claim, signal } = this;
    const { session, handle } = opened;
    const access = { ...opened, ...unitOfWorkOf(handle), query: session.query };
    const transaction = (this.transaction = new AttemptTransaction(
      this.pins,
      session,
      access,
      parent,
    ));
    const stopCancelling = session.cancelOn(signal);
    const work = async (): Promise<string> => {
      signal.throwIfAborted();
      if (session.isolation) this.expectOwner(await this.pins.pin(claim, session, transaction));
      return transaction.run(this.work);
    };
    try {
      const record = await work().finally(() => Promise.all([stopBeating?.(), stopCancelling()]));
      this.expectOwner(await session.save(claim, record));
      this.saved = record;
    } catch (error) {
      this.failure = { error };
      throw error;
    }
  }

  /** Runs in a savepoint, so that its own failure leaves its caller's transaction usable. */
  async runBelow(parent: Transaction, opened: Opened): Promise<void> {
    const { signal } = this;
    const { root } = parent;
    // A method that was cut runs on, and its caller must not commit half of it.
    const abortAll = (): void => {
      root.abort(signal.reason);
    };
    const query: RunSql = (sql, values) =>
      root.isOpen
        ? opened.session.query(sql, values)
        : Promise.reject(new Error('The transaction has ended'));

    signal.throwIfAborted();
    signal.addEventListener('abort', abortAll, { once: true });
    const release = parent.hold();
    try {
      const open = opened.savepoint ?? savepoint(opened.handle, query, root);
      await open((handle, _query, hooks) =>
        this.runIn(
          {
            ...hooks,
            handle,
            session: opened.session,
            reportsStatements: opened.reportsStatements,
          },
          undefined,
          parent,
        ),
      );
    } catch (error) {
      this.saved = undefined;
      this.failure ??= { error };
      if (isTransactionConflict(this.failure.error)) root.abort(this.failure.error);
      if (this.transaction?.isInterleaved) root.abort(interleaved(this.failure.error));
    }
    await this.transaction?.end(this.saved === undefined ? 'rolled-back' : 'committed');
    signal.removeEventListener('abort', abortAll);
    release();
  }

  private expectOwner(isOwner: boolean): void {
    this.lost = !isOwner;
    if (this.lost) throw new Error('The claim was lost, so the transaction is rolled back');
  }
}

function savepoint(handle: object, query: RunSql, root: Transaction): OpenTransaction {
  const rollBack = async (): Promise<void> => {
    await query('ROLLBACK TO SAVEPOINT ballast', []);
    await query('RELEASE SAVEPOINT ballast', []);
  };
  return async (run) => {
    await query('SAVEPOINT ballast', []);
    try {
      await run(handle);
      await query('RELEASE SAVEPOINT ballast', []);
    } catch (error) {
      await rollBack().catch(() => {
        root.abort(error);
      });
      throw error;
    }
  };
}

function interleaved(cause: unknown): Error {
  return new Error(
    'A nested transactional method failed while its caller was using the same connection, so ' +
      'the whole transaction is rolled back. Await the nested method before the next statement.',
    { cause },
  );
}
