import * as v from 'valibot';
import {
  callback,
  type Duration,
  either,
  flag,
  longDuration,
  type Numeric,
  options,
  parsed,
  wholeNumber,
} from '../support/options.js';
import type { RunSql } from '../support/sql.js';

/** What an ORM with an async context of its own adds to its transaction. */
export interface OrmHooks {
  /** Runs `fn` outside the async context of the transaction. Default: calls it. */
  readonly leave?: <T>(fn: () => T) => T;
  /** Opens a savepoint in it. Default: `SAVEPOINT`, on the same object. */
  readonly savepoint?: OpenTransaction;
}

/**
 * Opens a transaction and calls `run` in it. It commits if that resolves, and else rolls back.
 * `run` takes what `currentTransaction()` is to give. If that is not the transaction of an ORM
 * that has an adapter, and has no `query(sql, values)`, it also takes such a function.
 */
export type OpenTransaction = (
  run: (transaction: object, query?: RunSql, hooks?: OrmHooks) => Promise<void>,
) => PromiseLike<unknown>;

export interface PostgresIdempotencyStoreOptions {
  /** `'table'` or `'schema.table'`, case-sensitive. Default: `'ballast_idempotency'`. */
  table?: string;
  /** Whether a missing table is created. Default: true. */
  createTable?: boolean;
  /** How often traffic sets off the deletion of expired rows, or `false`. Default: `'1m'`. */
  sweepInterval?: Duration | false;
  /** An adapter, such as `typeOrmTransactions(dataSource)`, that opens transactions. Default: `'pool'`. */
  transaction?: OpenTransaction | 'pool';
  /** How many transactions are open at once. Default: one fewer than the pool's `max`. */
  maxTransactions?: Numeric;
}

// PostgreSQL cuts names at 63 bytes, and the index adds 11 to the table's.
const TABLE_NAME = /^([\w-]{1,63}\.)?[\w-]{1,52}$/;

export const tableName = v.optional(
  parsed(`'table' or 'schema.table', in letters, digits, _ and -, the table at most 52`, (input) =>
    typeof input === 'string' && TABLE_NAME.test(input.trim()) ? input.trim() : undefined,
  ),
  'ballast_idempotency',
);

export const postgresStoreSchema = options({
  table: tableName,
  createTable: v.optional(flag, true),
  sweepInterval: v.optional(
    either((input) => input === false, v.literal(false), longDuration),
    '1m',
  ),
  transaction: v.optional(
    either((input) => input === 'pool', v.literal('pool'), callback<OpenTransaction>()),
  ),
  maxTransactions: v.optional(wholeNumber(1)),
});
