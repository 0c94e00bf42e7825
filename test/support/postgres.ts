import { describeWith } from './requires.js';
import { postgresProgram, type startPostgres } from './servers/postgres-server.js';

export { startPostgres } from './servers/postgres-server.js';

export type PostgresServer = Awaited<ReturnType<typeof startPostgres>>;

export const describePostgres = describeWith(
  postgresProgram,
  'PostgreSQL',
  'apt-get install postgresql',
);
