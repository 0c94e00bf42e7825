import { isObject } from '../util/objects.js';
import type { PostgresPool } from './postgres-client.js';
import { type Statement, tableSql } from './statements.js';

export interface Answer {
  readonly rows: { state?: string; record?: string | null }[];
  readonly rowCount: number | null;
}

const UNDEFINED_TABLE = '42P01';
const SERIALIZATION_FAILURE = '40001';
/** A pooler has moved us to a session that lacks, or already has, a prepared statement. */
const PREPARED_ELSEWHERE: unknown[] = ['26000', '42P05'];
const MAX_TRIES = 8;
/** "ballast" in ASCII. Concurrent CREATE TABLE IF NOT EXISTS fails without a lock. */
const CREATION_LOCK = 0x62616c6c617374n;

export const sqlStateOf = (error: unknown): unknown => (isObject(error) ? error.code : undefined);

/** Runs single statements on the store's table, and mends what keeps them from running. */
export class Table {
  private prepares = true;
  private creation: Promise<unknown> | undefined;

  constructor(
    private readonly pool: PostgresPool,
    private readonly name: string,
    private readonly mayCreate: boolean,
  ) {}

  async run({ name, text }: Statement, values: unknown[]): Promise<Answer> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.pool.query(this.prepares ? { name, text, values } : { text, values });
      } catch (error) {
        const state = sqlStateOf(error);
        if (tries === MAX_TRIES) throw error;
        if (state === UNDEFINED_TABLE) await this.create(error);
        else if (PREPARED_ELSEWHERE.includes(state)) this.prepares = false;
        // Where the database's default isolation is stricter than READ COMMITTED.
        else if (state !== SERIALIZATION_FAILURE) throw error;
      }
    }
  }

  private create(cause: unknown): Promise<unknown> {
    if (!this.mayCreate) {
      throw new Error(
        `The table ${this.name} does not exist, and createTable is off. ` +
          'Put PostgresIdempotencyStore.tableSql() in a migration.',
        { cause },
      );
    }
    // One query is one transaction, so no pause of this process can keep the lock held.
    return (this.creation ??= this.pool
      .query(`SELECT pg_advisory_xact_lock(${String(CREATION_LOCK)}); ${tableSql(this.name)}`)
      .finally(() => (this.creation = undefined)));
  }
}
