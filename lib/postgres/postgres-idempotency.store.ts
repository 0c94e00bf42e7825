import { Logger } from '@nestjs/common';
import { messageOf, ResilienceConfigError } from '../classify/errors.js';
import { now } from '../core/clock.js';
import {
  claimed,
  type ClaimResult,
  type IdempotencyClaim,
  type IdempotencyStore,
  type StoredKey,
} from '../policies/idempotency/idempotency-store.js';
import { parse } from '../support/options.js';
import { isObject } from '../util/objects.js';
import { Pins } from './pins.js';
import { type PostgresPool, surviveLossOf } from './postgres-client.js';
import {
  type PostgresIdempotencyStoreOptions,
  postgresStoreSchema,
  tableName,
} from './postgres-idempotency.options.js';
import {
  BATCH,
  FORMAT,
  type Statement,
  type Statements,
  statementsFor,
  tableSql,
} from './statements.js';
import { type Row, Table } from './table.js';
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
  private readonly pins: Pins;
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
    this.pins = new Pins(this.table, this.sql);
    this.transactions = new Transactions(pool, this.table, this.sql, this.pins, settings);
    this.sweepInterval = settings.sweepInterval;
    surviveLostConnections(pool);
  }

  /** The SQL that creates the table and its index, for a migration. */
  static tableSql(table?: string): string {
    return tableSql(parse(tableName, table, `${NAME}.tableSql`));
  }

  async claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    const { key, owner, fingerprint, leaseMs, ttlMs, takeOver, label = '', timeoutMs } = claim;
    const values = [key, owner, fingerprint, leaseMs, leaseMs + ttlMs, label];
    for (let round = 0; round < MAX_ROUNDS; round++) {
      let [row] = (await this.table.run(this.sql.claim, values, timeoutMs)).rows;
      if (row?.state === 'free' || (row?.state === 'unknown' && takeOver)) {
        [row] = (await this.table.run(this.sql.take, [...values, takeOver], timeoutMs)).rows;
      }
      if (!row) continue;
      this.sweepIfDue();
      return resultOf(row);
    }
    return { state: 'running' };
  }

  async renew(claim: IdempotencyClaim): Promise<boolean> {
    const { leaseMs, ttlMs } = claim;
    return this.pins.renew(claim) || this.write(this.sql.renew, claim, [leaseMs, leaseMs + ttlMs]);
  }

  complete(claim: IdempotencyClaim, record: string): Promise<boolean> {
    return this.write(this.sql.complete, claim, [record, claim.ttlMs, claim.label ?? '']);
  }

  async release(claim: IdempotencyClaim): Promise<void> {
    await this.pins.unpinned(claim);
    await this.table.run(this.sql.release, [claim.key, claim.owner, claim.ttlMs]);
  }

  async checkpoint(claim: IdempotencyClaim, steps: readonly string[]): Promise<boolean> {
    const text = `\n${steps.join('\n')}`;
    return this.pins.defer(claim, text) || this.write(this.sql.checkpoint, claim, [text]);
  }

  async inspect(key: string): Promise<StoredKey | undefined> {
    const [row] = (await this.table.run(this.sql.inspect, [key])).rows;
    if (!row) return undefined;
    if (row.state === 'foreign') throw foreignRow();
    const [owner = '', label = '', ...steps] = String(row.owner).split('\n');
    const state = row.state as StoredKey['state'];
    const record = row.record ?? undefined;
    return { state, owner, label, steps, record, expiresInMs: Number(row.lifetime) };
  }

  /** It reads the whole table, so that no call has an index to keep. */
  async *find(tag: string, state?: 'unknown'): AsyncIterable<string> {
    for (let after: string | undefined = ''; after !== undefined;) {
      const { rows } = await this.table.run(this.sql.find, [after, tag, state !== undefined]);
      const keys: string[] = rows.map(({ key }) => String(key));
      yield* keys;
      after = keys[BATCH - 1];
    }
  }

  async overrule(claim: IdempotencyClaim, seenOwner: string, record?: string): Promise<boolean> {
    const { key, ttlMs, label = '' } = claim;
    if (record !== undefined) {
      return this.write(this.sql.overrule, claim, [seenOwner, record, ttlMs, label]);
    }
    return (await this.table.run(this.sql.discard, [key, ttlMs, seenOwner])).rowCount === 1;
  }

  verify(application: { readonly hasTransactionHost: boolean }): Promise<void> {
    return this.transactions.verify(application.hasTransactionHost);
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
    } while (deleted === BATCH);
    return total;
  }

  /** Whether the statement found the claim. */
  private async write(
    statement: Statement,
    claim: IdempotencyClaim,
    values: unknown[],
  ): Promise<boolean> {
    const { key, owner, timeoutMs } = claim;
    return (await this.table.run(statement, [key, owner, ...values], timeoutMs)).rowCount === 1;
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

function resultOf({ state, record, owner = '' }: Row): ClaimResult {
  if (state === 'done' && typeof record === 'string') return { state, record };
  if (state === 'claimed' || state === 'recovered') {
    return claimed(state === 'recovered', owner.split('\n').slice(2));
  }
  if (state === 'running' || state === 'unknown' || state === 'mismatch') return { state };
  throw foreignRow();
}

function foreignRow(): Error {
  return new Error(`The row of this key is not an idempotency record of format ${FORMAT}`);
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
  pool.on('acquire', surviveLossOf);
}
