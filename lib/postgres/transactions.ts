import { ResilienceConfigError } from '../classify/errors.js';
import { currentCall } from '../context/current-call.js';
import { backgroundTimer } from '../core/clock.js';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import { isObject } from '../util/objects.js';
import { isInTransaction, withTransaction } from './current-transaction.js';
import { poolTransaction, rolledBackAtCommit } from './pool-transaction.js';
import type { PostgresPool } from './postgres-client.js';
import type { OpenTransaction, RunSql } from './postgres-idempotency.options.js';
import { MARK_TRANSACTION, type Statements } from './statements.js';
import { sqlStateOf, type Table } from './table.js';
import { TransactionSlots } from './transaction-slots.js';

const PG_DEFAULT_POOL_SIZE = 10;
const MIN_SILENCE_MS = 1000;
const IN_FAILED_TRANSACTION = '25P02';

interface Settings {
  readonly transaction?: OpenTransaction;
  readonly maxTransactions?: number;
}

/** Runs a method and writes its record in one transaction, the pool's own or an ORM's. */
export class Transactions {
  private readonly slots: TransactionSlots;

  constructor(
    private readonly pool: PostgresPool,
    private readonly table: Table,
    private readonly sql: Statements,
    private readonly settings: Settings,
  ) {
    const poolSize = pool.options?.max ?? PG_DEFAULT_POOL_SIZE;
    this.slots = new TransactionSlots(settings.maxTransactions ?? Math.max(1, poolSize - 1));
  }

  async run(claim: IdempotencyClaim, work: () => Promise<string>): Promise<boolean> {
    const { signal } = currentCall();
    // A nested call that waited for its caller's slot would wait for ever.
    if (isInTransaction()) return this.transact(claim, work, signal);
    await this.slots.take(signal);
    try {
      return await this.transact(claim, work, signal);
    } finally {
      this.slots.give();
    }
  }

  private async transact(
    claim: IdempotencyClaim,
    work: () => Promise<string>,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { key, owner, ttlMs } = claim;
    const silenceMs = Math.max(MIN_SILENCE_MS, claim.leaseMs);
    // Kept here, as an ORM may wrap or swallow what is thrown through it.
    const outcome: { saved?: string; lost?: boolean; failure?: { error: unknown } } = {};

    const body = async (transaction: object, query: RunSql): Promise<void> => {
      const stopBeating = heartbeat(query, silenceMs / 3, signal);
      try {
        signal.throwIfAborted();
        const record = await withTransaction(transaction, work).finally(stopBeating);
        outcome.lost = !(await this.save(query, [key, owner, record, ttlMs]));
        if (outcome.lost) throw new Error('The claim was lost, so the transaction is rolled back');
        outcome.saved = record;
      } catch (error) {
        stopBeating();
        outcome.failure = { error };
        throw error;
      }
    };

    try {
      await this.open(silenceMs, body);
      if (outcome.saved !== undefined && !this.settings.transaction) return true;
    } catch (error) {
      outcome.failure ??= { error };
    }
    const { saved, lost, failure } = outcome;
    if (lost) return false;
    if (saved === undefined) throw failure ? failure.error : badOption('must await `run`.');

    // The reply to COMMIT was an error, was lost, or went to an ORM. The table knows.
    const { rows } = await this.table
      .run(this.sql.committed, [key, owner, saved])
      .catch((error: unknown) => {
        throw failure ? failure.error : error;
      });
    if (rows.length > 0) return true;
    throw failure ? failure.error : rolledBackAtCommit();
  }

  private async open(
    silenceMs: number,
    body: (transaction: object, query: RunSql) => Promise<void>,
  ): Promise<void> {
    // The server frees the locks of an owner that is frozen, or whose machine is gone.
    const setUp = [
      `SET LOCAL idle_in_transaction_session_timeout = ${silenceMs}`,
      MARK_TRANSACTION,
    ];
    const { transaction: openInOrm } = this.settings;
    if (!openInOrm) {
      await poolTransaction(this.pool, setUp, (client) => body(client, queryOf(client)));
      return;
    }
    await openInOrm(async (transaction, query = queryOf(transaction)) => {
      for (const statement of setUp) await query(statement, []);
      await body(transaction, query);
    });
  }

  /** False if the claim has another owner, or a result already. */
  private async save(query: RunSql, values: unknown[]): Promise<boolean> {
    let answer: unknown;
    try {
      answer = await query(this.sql.commit.text, values);
    } catch (cause) {
      if (sqlStateOf(cause) !== IN_FAILED_TRANSACTION) throw cause;
      throw new Error(
        'The method went on after one of its statements had failed, so PostgreSQL rolled back ' +
          'its transaction. Rethrow the error, or use a SAVEPOINT.',
        { cause },
      );
    }
    const rows = isObject(answer) && 'rows' in answer ? answer.rows : answer;
    const row: unknown = Array.isArray(rows) ? rows[0] : undefined;
    const state = isObject(row) ? row.state : undefined;
    if (state === 'saved' || state === 'lost') return state === 'saved';
    if (state !== 'outside') throw badOption('must give `run` a query that resolves with rows.');
    throw new ResilienceConfigError(
      'PostgresIdempotencyStore',
      'the transaction was not open when the method returned, so its writes and its record could ' +
        'not commit together. A transactional method must not run COMMIT or ROLLBACK.',
    );
  }
}

function badOption(problem: string): Error {
  return new ResilienceConfigError('PostgresIdempotencyStore', `option "transaction" ${problem}`);
}

function queryOf(transaction: unknown): RunSql {
  if (isObject(transaction) && typeof transaction.query === 'function') {
    return (transaction.query as RunSql).bind(transaction);
  }
  throw badOption('must give `run` an object with query(sql, values), or such a function too.');
}

/** Tells the server that a quiet transaction's owner lives, until its attempt is called off. */
function heartbeat(query: RunSql, everyMs: number, signal: AbortSignal): () => void {
  let stopped = false;
  const schedule = (): void => {
    if (!stopped) timer = backgroundTimer(everyMs, beat);
  };
  const beat = (): void => {
    if (signal.aborted) return;
    new Promise((resolve) => {
      // SHOW takes no snapshot, so the method may still choose its isolation level.
      resolve(query('SHOW server_version', []));
    }).then(schedule, schedule);
  };
  let timer = backgroundTimer(everyMs, beat);
  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}
