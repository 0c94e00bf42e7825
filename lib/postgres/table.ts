import { isObject } from '../util/objects.js';
import { ConnectionSlots } from './connection-slots.js';
import { checkOut, type PostgresPool, sizeOf } from './postgres-client.js';
import { quote, type Statement, tableSql } from './statements.js';

export type Row = Partial<Record<'key' | 'state' | 'owner' | 'lifetime', string>> & {
  record?: string | null;
};

/** How the pool's own connections see the table, for those of a transaction, which may differ. */
export interface Location {
  /** With its schema, and quoted. */
  readonly table: string;
  readonly role: string;
  readonly application: string;
  readonly database: string;
  readonly isolation: string;
}

export interface Answer<T = Row> {
  readonly rows: T[];
  readonly rowCount: number | null;
}

const UNDEFINED_TABLE = '42P01';
const SERIALIZATION_FAILURE = '40001';
/** A pooler has moved us to a session that lacks, or already has, a prepared statement. */
const PREPARED_ELSEWHERE: unknown[] = ['26000', '42P05'];
const MAX_TRIES = 8;
/** "ballast" in ASCII. Concurrent CREATE TABLE IF NOT EXISTS fails without a lock. */
const CREATION_LOCK = 0x62616c6c617374n;

/** Differs between any two databases, on one server or on two. */
export const DATABASE = `current_database() || ' ' || extract(epoch FROM pg_postmaster_start_time())`;

/** Runs single statements on the store's table, and mends what keeps them from running. */
export class Table {
  private prepares = true;
  private readonly slots: ConnectionSlots;
  private location: Location | undefined;
  private creation: Promise<unknown> | undefined;

  constructor(
    private readonly pool: PostgresPool,
    private readonly name: string,
    private readonly mayCreate: boolean,
  ) {
    this.slots = new ConnectionSlots(sizeOf(pool));
  }

  /** A statement that has found no connection within `timeoutMs` is dropped. */
  run<T extends object = Row>(
    statement: Statement,
    values: unknown[],
    timeoutMs?: number,
  ): Promise<Answer<T>> {
    return this.slots.use(() => this.send<T>(statement, values), undefined, timeoutMs);
  }

  async locate(): Promise<Location> {
    const text = `
      SELECT format('%s.%I', relnamespace::regnamespace, relname) AS table, ${DATABASE} AS database,
        current_setting('role') AS role, current_setting('application_name') AS application,
        current_setting('default_transaction_isolation') AS isolation
      FROM pg_class WHERE oid = $1::regclass`;
    this.location ??= (await this.run<Location>({ text }, [quote(this.name)])).rows[0];
    if (!this.location) throw new Error(`The table ${this.name} does not exist`);
    return this.location;
  }

  private async send<T extends object>(
    { name, text }: Statement,
    values: unknown[],
  ): Promise<Answer<T>> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.query<T>(this.prepares ? { name, text, values } : { text, values });
      } catch (error) {
        const state = isObject(error) ? error.code : undefined;
        if (tries === MAX_TRIES) throw error;
        if (state === UNDEFINED_TABLE) await this.create(error);
        else if (PREPARED_ELSEWHERE.includes(state)) this.prepares = false;
        // Where the database's default isolation is stricter than READ COMMITTED.
        else if (state !== SERIALIZATION_FAILURE) throw error;
      }
    }
  }

  /** If they were serializable, claims would conflict with the transactions that write their records. */
  private async query<T extends object>(
    query: Statement & { values: unknown[] },
  ): Promise<Answer<T>> {
    if (this.location?.isolation !== 'serializable') return this.pool.query<T>(query);
    const client = await checkOut(this.pool);
    let hasFailed = true;
    try {
      await client.query(
        `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'`,
      );
      const answer = await client.query<T>(query);
      await client.query('COMMIT');
      hasFailed = false;
      return answer;
    } finally {
      client.release(hasFailed);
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
