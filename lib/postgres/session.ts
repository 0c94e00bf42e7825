import { randomBytes } from 'node:crypto';
import { causeChain } from '../classify/cause-chain.js';
import { ResilienceConfigError } from '../classify/errors.js';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import { firstRow, inline, type RunSql } from '../support/sql.js';
import { Repeater, withinMs } from '../support/time/repeater.js';
import { fromNow, headWith, TOKEN } from './statements.js';
import type { Location, Table } from './table.js';

export const SHOW_ISOLATION = 'SHOW transaction_isolation';
/** Set for the length of a transaction, so that the last statement knows it is still inside. */
const MARK = 'ballast.in_transaction';
export const IS_INSIDE = `current_setting('${MARK}', true) = 'on'`;
const IN_FAILED_TRANSACTION = '25P02';
const CANCEL_EVERY_MS = 1000;
const BUSY_CHECK_MS = 200;

export function badOption(problem: string): Error {
  return new ResilienceConfigError('PostgresIdempotencyStore', `option "transaction" ${problem}`);
}

/** The levels that have one snapshot for all statements. */
export type StrictLevel = 'repeatable read' | 'serializable';

/** Reads the answer to `SHOW_ISOLATION`. */
export function strictLevelIn(answer: unknown): StrictLevel | false {
  const [level] = Object.values(firstRow(answer) ?? {});
  return (level === 'repeatable read' || level === 'serializable') && level;
}

/** The store's own dealings with one connection, while a transaction is open on it. */
export class Session {
  /** Set above READ COMMITTED. The pool's own transaction finds out at its first statement. */
  isolation: StrictLevel | false = false;
  /** Finds the connection in `pg_stat_activity`, behind a pooler too, and ends with the transaction. */
  private readonly name: string;

  constructor(
    readonly query: RunSql,
    readonly location: Location,
    private readonly table: Table,
  ) {
    const application = location.application.replace(/[^\w .:/-]/g, '').slice(0, 38);
    this.name = `${application} ballast:${randomBytes(8).toString('hex')}`.trim();
  }

  /** None takes a snapshot, so the method may still choose its isolation level. */
  setUp(silenceMs?: number): string[] {
    return [
      `SET LOCAL ${MARK} = 'on'`,
      `SET LOCAL application_name = '${this.name}'`,
      // The server frees the locks of an owner that is frozen, or whose machine is gone.
      ...(silenceMs ? [`SET LOCAL idle_in_transaction_session_timeout = ${silenceMs}`] : []),
      SHOW_ISOLATION,
    ];
  }

  async runSetUp(silenceMs?: number): Promise<void> {
    let answer: unknown;
    for (const statement of this.setUp(silenceMs)) answer = await this.query(statement, []);
    this.isolation = strictLevelIn(answer);
  }

  /** Writes the record. False if the claim has another owner, or a result already. */
  async save(
    { key, owner, ttlMs, label = '' }: IdempotencyClaim,
    record: string,
  ): Promise<boolean> {
    const { table } = this.location;
    // An earlier transaction may have committed unheard, so there is never a second record.
    const statement = `
      WITH saved AS (
        UPDATE ${table} SET owner = ${headWith('$5')}, record = $3, expires_at = ${fromNow('$4')}
        WHERE key = $1 AND ${TOKEN} = $2 AND record IS NULL AND ${IS_INSIDE} RETURNING 1
      )
      SELECT CASE
        WHEN EXISTS (SELECT FROM saved) THEN 'saved'
        WHEN ${IS_INSIDE} THEN 'lost'
        ELSE 'outside' END AS state`;
    const values = [key, owner, record, String(ttlMs), label];
    const answer = await this.asOwner(() => this.query(statement, values));
    const state = firstRow(answer)?.state;
    if (state !== 'outside') return state === 'saved';
    throw new ResilienceConfigError(
      'PostgresIdempotencyStore',
      'the transaction was not open when the method returned, so its writes and its record could ' +
        'not commit together. A transactional method must not run COMMIT or ROLLBACK.',
    );
  }

  /** Runs `work` as the pool's role, since the method may have taken one that cannot see the table. */
  async asOwner<T>(work: () => PromiseLike<T>, query = this.query): Promise<T> {
    const { role } = this.location;
    const methodsRole = await this.setRole(role, query);
    const result = await work();
    if (methodsRole !== role) await this.setRole(methodsRole, query);
    return result;
  }

  /** Locks a claim's row in one statement, so that none of the method's can run as the pool's role. */
  async lock({ key, owner }: IdempotencyClaim): Promise<void> {
    const { table, role } = this.location;
    const block = `DO $lock$ DECLARE earlier text := current_setting('role'); BEGIN
      PERFORM set_config('role', $3, true);
      PERFORM FROM ${table} WHERE key = $1 AND ${TOKEN} = $2 FOR UPDATE;
      PERFORM set_config('role', earlier, true);
    END $lock$`;
    await this.query(inline(block, [key, owner, role]), []);
  }

  /** Cancels whatever runs on the connection once `signal` aborts, until the result is called. */
  cancelOn(signal: AbortSignal): () => Promise<unknown> {
    const text = `SELECT pg_cancel_backend(pid) FROM pg_stat_activity
      WHERE application_name = $1 AND state = 'active'`;
    const start = (): void => {
      repeater.run();
    };
    const repeater = new Repeater(CANCEL_EVERY_MS, () => this.table.run({ text }, [this.name]));
    signal.addEventListener('abort', start, { once: true });
    return () => {
      signal.removeEventListener('abort', start);
      return repeater.stop();
    };
  }

  /** Tells the server that a quiet transaction's owner lives, until its attempt is called off. */
  heartbeat(everyMs: number, signal: AbortSignal, isBusy = this.isBusy): () => Promise<unknown> {
    const repeater: Repeater = new Repeater(everyMs, async () => {
      if (signal.aborted || (await isBusy()) || repeater.isStopped) return;
      await this.query('SHOW server_version', []);
    });
    repeater.schedule();
    return () => repeater.stop();
  }

  /** An ORM does not say, and pg takes no second statement beside one that is running. */
  private readonly isBusy: () => boolean | Promise<boolean> = async () => {
    const text = `SELECT FROM pg_stat_activity WHERE application_name = $1 AND state = 'active'`;
    const answer = this.table.run({ text }, [this.name]).catch(() => undefined);
    return (await withinMs(BUSY_CHECK_MS, answer))?.rowCount === 1;
  };

  /** Gives the role that it had. */
  private async setRole(role: string, query: RunSql): Promise<string> {
    const statement = `SELECT current_setting('role') AS role, set_config('role', $1, true) AS next`;
    let answer: unknown;
    try {
      answer = await query(statement, [role]);
    } catch (cause) {
      const codes = causeChain(cause).flatMap(({ code, originalCode }) => [code, originalCode]);
      if (!codes.includes(IN_FAILED_TRANSACTION)) throw cause;
      throw new Error(
        'The method went on after one of its statements had failed, so PostgreSQL rolled back ' +
          'its transaction. Rethrow the error, or use a SAVEPOINT.',
        { cause },
      );
    }
    const earlier = firstRow(answer)?.role;
    if (typeof earlier === 'string') return earlier;
    throw badOption('must give `run` a query that resolves with rows.');
  }
}
