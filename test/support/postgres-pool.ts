import pg from 'pg';
import { afterTest } from './cleanup.js';

/** A pool that is ended after the test. */
export function connectPool({ url }: { url: string }, config: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: url, ...config });
  afterTest(() => (pool.ending ? undefined : pool.end()));
  return pool;
}
