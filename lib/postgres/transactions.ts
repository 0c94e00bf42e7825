import { ResilienceConfigError } from '../classify/errors.js';
import { currentCall } from '../context/current-call.js';
import { openTransaction, openTransactions, type Transaction } from '../context/transaction.js';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import { firstRow, oneAtATime, queryOf } from '../support/sql.js';
import { Attempt, type Opened } from './attempt.js';
import { ConnectionSlots } from './connection-slots.js';
import { type AttemptTransaction, isAttempt } from './current-transaction.js';
import type { Pins } from './pins.js';
import { PoolTransaction, rolledBackAtCommit } from './pool-transaction.js';
import { type PooledClient, type PostgresPool, sizeOf, surviveLossOf } from './postgres-client.js';
import type { OpenTransaction } from './postgres-idempotency.options.js';
import { badOption, IS_INSIDE, Session } from './session.js';
import type { Statements } from './statements.js';
import { DATABASE, type Table } from './table.js';

const MIN_SILENCE_MS = 1000;

interface Settings {
  readonly transaction?: OpenTransaction | 'pool';
  readonly maxTransactions?: number;
}

/** Runs a method and writes its record in one transaction: the pool's own, an ORM's or its caller's. */
export class Transactions {
  /** Claims and renewals need a connection too, so transactions must not take them all. */
  private readonly slots: ConnectionSlots;
  private readonly adapter: OpenTransaction | undefined;

  constructor(
    private readonly pool: PostgresPool,
    private readonly table: Table,
    private readonly sql: Statements,
    private readonly pins: Pins,
    private readonly settings: Settings,
  ) {
    this.slots = new ConnectionSlots(settings.maxTransactions ?? Math.max(1, sizeOf(pool) - 1));
    this.adapter = settings.transaction === 'pool' ? undefined : settings.transaction;
  }

  async run(claim: IdempotencyClaim, work: () => Promise<string>): Promise<boolean> {
    const attempt = new Attempt(this.pins, claim, work, currentCall().signal);
    const around = openTransaction();
    const enclosing = this.ownAmong(around);
    const open = (): Promise<void> =>
      this.adapter ? this.runInOrm(this.adapter, attempt) : this.runInPool(attempt);
    try {
      if (around && enclosing) {
        const { access, session } = enclosing;
        await attempt.runBelow(this.adapter ? around : enclosing, { ...access, session });
      } else {
        // A call that waited for its caller's slot would wait for ever.
        await (around ? open() : this.slots.use(open, attempt.signal));
      }
    } catch (error) {
      attempt.failure ??= { error };
    }
    return this.conclude(attempt);
  }

  /** Throws if a method's writes would not be in the transaction of its record. */
  async verify(hasTransactionHost: boolean): Promise<void> {
    const isApart = this.adapter ? !(await this.tryOut(this.adapter)) : !this.settings.transaction;
    if (!hasTransactionHost || !isApart) return;
    throw new ResilienceConfigError(
      'PostgresIdempotencyStore',
      'the application has @nestjs-cls/transactional, whose writes would commit apart from those of ' +
        'a transactional method, and be repeated by its retries. Pass { transaction: ' +
        `clsTransactions(txHost) }; or { transaction: 'pool' } if no such method writes through it.`,
    );
  }

  /** An adapter may open a new transaction inside ours. The pool knows of no others. */
  private ownAmong(around: Transaction | undefined): AttemptTransaction | undefined {
    for (let at = around; at; at = this.adapter ? at.parent : at.outer) {
      if (isAttempt(at) && at.store === this.pins && at.isOpen) return at;
    }
    return undefined;
  }

  private async runInPool(attempt: Attempt): Promise<void> {
    const { claim, signal } = attempt;
    const location = await this.table.locate();
    const connection = await PoolTransaction.open(this.pool);
    const session = new Session(connection.query, location, this.table);
    const silenceMs = silenceOf(claim);
    connection.onSnapshot = async (isolation, query) => {
      session.isolation = isolation;
      if (attempt.transaction) await this.pins.pin(claim, session, attempt.transaction, query);
    };
    await connection.run(session.setUp(silenceMs), () =>
      attempt.runIn(
        { handle: connection.handle, session, reportsStatements: true },
        session.heartbeat(silenceMs / 3, signal, connection.isBusy),
      ),
    );
  }

  private runInOrm(adapter: OpenTransaction, attempt: Attempt): Promise<void> {
    const others = openTransactions();
    return this.open(adapter, async (opened) => {
      const { session, handle } = opened;
      const around = others.find(({ access }) => access.handle === handle);
      if (around) {
        await session.runSetUp();
        return attempt.runBelow(around, opened);
      }
      const silenceMs = silenceOf(attempt.claim);
      await session.runSetUp(silenceMs);
      return attempt.runIn(opened, session.heartbeat(silenceMs / 3, attempt.signal));
    });
  }

  private async open(
    adapter: OpenTransaction,
    body: (opened: Opened) => Promise<void>,
  ): Promise<void> {
    const location = await this.table.locate();
    await adapter(async (handle, query = queryOf(handle), hooks) => {
      // Drizzle does not listen for the loss of its connection.
      const { client } = (handle as { session?: { client?: Partial<PooledClient> } }).session ?? {};
      if (client?.listeners) surviveLossOf(client as PooledClient);
      if (!query) {
        throw badOption(
          'must give `run` an object with query(sql, values), or such a function too.',
        );
      }
      await body({
        ...hooks,
        handle,
        session: new Session(oneAtATime(query), location, this.table),
      });
    });
  }

  private async conclude({ claim, transaction, saved, lost, failure }: Attempt): Promise<boolean> {
    if (saved === undefined) {
      await transaction?.end('rolled-back');
      if (lost) return false;
      throw failure ? failure.error : badOption('must await `run`.');
    }
    if (transaction?.parent) return true;
    if (failure || this.adapter) {
      // The reply to COMMIT was an error, was lost, or went to an ORM. The table knows.
      const found = await this.table.run(this.sql.committed, [claim.key, claim.owner, saved]).then(
        ({ rows }) => (rows.length > 0 ? undefined : { error: rolledBackAtCommit() }),
        (error: unknown) => ({ error }),
      );
      if (found) {
        // A commit whose reply was lost may still be on its way.
        await transaction?.end('unknown');
        throw (failure ?? found).error;
      }
    }
    await transaction?.end('committed');
    return true;
  }

  /** Opens a transaction that writes nothing, and says whether it is @nestjs-cls/transactional's. */
  private async tryOut(adapter: OpenTransaction): Promise<boolean> {
    const seen: { problem?: string; isHosted?: boolean } = { problem: 'must await `run`.' };
    await this.open(adapter, async ({ session, handle }) => {
      seen.isHosted = openTransaction()?.access.handle === handle;
      await session.runSetUp();
      const statement = `SELECT ${DATABASE} AS database, (${IS_INSIDE})::text AS inside`;
      const row = firstRow(await session.query(statement, []));
      if (!row) seen.problem = 'must give `run` a query that resolves with rows.';
      else if (row.inside !== 'true') seen.problem = 'must call `run` inside a transaction.';
      else if (row.database === session.location.database) seen.problem = undefined;
      else seen.problem = "opens its transactions in another database than the pool's.";
    });
    if (seen.problem) throw badOption(seen.problem);
    return seen.isHosted === true;
  }
}

function silenceOf({ leaseMs }: IdempotencyClaim): number {
  return Math.max(MIN_SILENCE_MS, leaseMs);
}
