import { ignore } from '../util/objects.js';
import type { PooledClient, PostgresPool } from './postgres-client.js';

export function rolledBackAtCommit(): Error {
  return new Error(
    'The transaction did not commit, although COMMIT raised no error. A statement that the ' +
      'method did not await may have failed, or the transaction is nested in another.',
  );
}

/** Runs `work` between `BEGIN; <setUp>` and COMMIT, on one of the pool's connections. */
export async function poolTransaction(
  pool: PostgresPool,
  setUp: string[],
  work: (client: PooledClient) => Promise<void>,
): Promise<void> {
  const client = await checkOut(pool);
  let broken = false;
  try {
    await client.query(['BEGIN', ...setUp].join('; '));
    await work(client);
    if ((await client.query('COMMIT')).command !== 'COMMIT') throw rolledBackAtCommit();
  } catch (error) {
    await client.query('ROLLBACK').catch(() => (broken = true));
    throw error;
  } finally {
    client.release(broken);
    client.off('error', ignore);
  }
}

/** A client that is checked out has no error listener, and an error without one ends the process. */
function checkOut(pool: PostgresPool): Promise<PooledClient> {
  return new Promise((resolve, reject) => {
    // By callback: a fatal error can arrive in the packet that completes the connection.
    pool.connect((error, client) => {
      client?.on('error', ignore);
      if (client) resolve(client);
      else reject(error ?? new Error('The pool gave no connection'));
    });
  });
}
