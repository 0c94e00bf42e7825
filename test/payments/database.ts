import { afterAll, beforeAll, beforeEach } from '@jest/globals';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import pg from 'pg';
import { type PostgresServer, startPostgres } from '../support/postgres.js';

export const DEADLOCK = `DO $$ BEGIN RAISE deadlock_detected; END $$`;
export const INSERT = 'INSERT INTO orders (ref) VALUES ($1)';
export const withDefault = (level: string) => ({
  options: `-c default_transaction_isolation=${level.replace(' ', '\\ ')}`,
});

/** A server for the suite, whose tables are empty at the start of each test. */
export function useDatabase() {
  const db = {
    server: undefined as unknown as PostgresServer,
    admin: undefined as unknown as pg.Pool,
    orders: async () =>
      (await db.admin.query('SELECT ref FROM orders ORDER BY ref')).rows.map(({ ref }) => ref),
    sleepers: async () =>
      (await db.admin.query(`SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'`)).rowCount,
  };
  beforeAll(async () => {
    db.server = await startPostgres();
    db.admin = new pg.Pool({ connectionString: db.server.url });
    await db.admin.query(`${PostgresIdempotencyStore.tableSql()} CREATE TABLE orders (ref text)`);
  });
  beforeEach(async () => void (await db.admin.query('TRUNCATE orders, ballast_idempotency')));
  afterAll(async () => {
    await db.admin.end();
    await db.server.stop();
  });
  return db;
}
