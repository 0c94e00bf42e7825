import { Logger } from '@nestjs/common';
import { messageOf, ResilienceConfigError } from '../classify/errors.js';
import { now } from '../core/clock.js';
import type {
  ClaimResult,
  IdempotencyClaim,
  IdempotencyStore,
} from '../policies/idempotency/idempotency-store.js';
import { parse } from '../support/options.js';
import { isObject } from '../util/objects.js';
import type { PostgresPool } from './postgres-client.js';
import {
  type PostgresIdempotencyStoreOptions,
  postgresStoreSchema,
  tableName,
} from './postgres-idempotency.options.js';
import { FORMAT, type Statements, statementsFor, SWEEP_BATCH, tableSql } from './statements.js';
import { Table } from './table.js';
import { Transactions } from './transactions.js';

const NAME = 'PostgresIdempotencyStore';
/** A claim that loses this many races for a row has a rival at work on it. */
const MAX_ROUNDS = 3;

const logger = new Logger(NAME);
const watchedPools = new WeakSet<PostgresPool>();

/** Keeps records in a table, where they can commit together with the method's own writes. */
export class PostgresIdempotencyStore implements IdempotencyStore {
  private readonly sql: Statements;
  private readonly table: Table;
  private readonly transactions: Transactions;
  private readonly sweepInterval: number | false;
  private nextSweepAt = 0;

  constructor(
    private readonly pool: PostgresPool,
    options: PostgresIdempotencyStoreOptions = {},
  ) {
    assertPool(pool);
    const settings = parse(postgresStoreSchema, options, NAME);
    this.sql = statementsFor(settings.table);
    this.table = new Table(pool, settings.table, settings.createTable);
    this.transactions = new Transactions(pool, this.table, this.sql, settings);
    this.sweepInterval = settings.sweepInterval;
    surviveLostConnections(pool);
  }

  /** The SQL that creates the table and its index, for a migration. */
  static tableSql(table?: string): string {
    return tableSql(parse(tableName, table, `${NAME}.tableSql`));
  }

  async claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    const { key, owner, fingerprint, leaseMs, ttlMs, takeOver } = claim;
    const values = [key, owner, fingerprint, leaseMs, leaseMs + ttlMs];
    for (let round = 0; round < MAX_ROUNDS; round++) {
      let [row] = (await this.table.run(this.sql.claim, values)).rows;
      if (row?.state === 'free' || (row?.state === 'unknown' && takeOver)) {
        [row] = (await this.table.run(this.sql.take, [...values, takeOver])).rows;
      }
      if (!row) continue;
      this.sweepIfDue();
      return resultOf(row.state, row.record);
    }
    return { state: 'running' };
  }

  async renew({ key, owner, leaseMs, ttlMs }: IdempotencyClaim): Promise<boolean> {
    const { rowCount } = await this.table.run(this.sql.renew, [
      key,
      owner,
      leaseMs,
      leaseMs + ttlMs,
    ]);
    return rowCount === 1;
  }

  async complete({ key, owner, ttlMs }: IdempotencyClaim, record: string): Promise<boolean> {
    const { rowCount } = await this.table.run(this.sql.complete, [key, owner, record, ttlMs]);
    return rowCount === 1;
  }

  async release({ key, owner, ttlMs }: IdempotencyClaim): Promise<void> {
    await this.table.run(this.sql.release, [key, owner, ttlMs]);
  }

  transact(claim: IdempotencyClaim, work: () => Promise<string>): Promise<boolean> {
    return this.transactions.run(claim, work);
  }

  /** Deletes the expired rows, 1,000 a statement, and says how many. Traffic does this by itself. */
  async deleteExpired(): Promise<number> {
    let total = 0;
    let deleted;
    do {
      deleted = (await this.table.run(this.sql.sweep, [])).rowCount ?? 0;
      total += deleted;
    } while (deleted === SWEEP_BATCH);
    return total;
  }

  /** No timer, so nothing to close, and no query after the pool has ended. */
  private sweepIfDue(): void {
    const { sweepInterval } = this;
    if (sweepInterval === false || now() < this.nextSweepAt) return;
    this.nextSweepAt = Infinity;
    void this.deleteExpired()
      .catch((error: unknown) => {
        if (!this.pool.ending) logger.warn(`Expired rows were not deleted: ${messageOf(error)}`);
      })
      .then(() => (this.nextSweepAt = now() + sweepInterval));
  }
}

function resultOf(state: string | undefined, record: string | null | undefined): ClaimResult {
  if (state === 'done' && typeof record === 'string') return { state, record };
  if (state === 'claimed' || state === 'recovered') {
    return { state: 'claimed', recovered: state === 'recovered' };
  }
  if (state === 'running' || state === 'unknown' || state === 'mismatch') return { state };
  throw new Error(`The row of this key is not an idempotency record of format ${FORMAT}`);
}

function assertPool(pool: unknown): void {
  if (isObject(pool) && typeof pool.connect === 'function' && 'totalCount' in pool) return;
  throw new ResilienceConfigError(
    NAME,
    'its first argument must be a pool, not a client or a URL: `new Pool({ connectionString })` from pg.',
  );
}

/** Without a listener, an idle connection that drops ends the process. */
function surviveLostConnections(pool: PostgresPool): void {
  if (watchedPools.has(pool)) return;
  watchedPools.add(pool);
  pool.on('error', (error) => {
    logger.warn(`An idle connection was lost: ${messageOf(error)}`);
  });
}
