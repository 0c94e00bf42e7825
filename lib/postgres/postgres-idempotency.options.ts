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
import type { UserValue } from '../util/objects.js';

export type RunSql = (sql: string, values: UserValue[]) => PromiseLike<unknown>;

/**
 * Opens a transaction and calls `run` in it. It commits if that resolves, and else rolls back.
 * `run` takes what `currentTransaction()` is to give, and a way to run SQL in the transaction,
 * which defaults to that object's `query(sql, values)`.
 */
export type OpenTransaction = (
  run: (transaction: object, query?: RunSql) => Promise<void>,
) => PromiseLike<unknown>;

export interface PostgresIdempotencyStoreOptions {
  /** `'table'` or `'schema.table'`, case-sensitive. Default: `'ballast_idempotency'`. */
  table?: string;
  /** Whether a missing table is created. Default: true. */
  createTable?: boolean;
  /** How often traffic sets off the deletion of expired rows, or `false`. Default: `'1m'`. */
  sweepInterval?: Duration | false;
  /** Lets an ORM own the transactions of `transactional` methods. Default: the pool's own. */
  transaction?: OpenTransaction;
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
  transaction: v.optional(callback<OpenTransaction>()),
  maxTransactions: v.optional(wholeNumber(1)),
});
