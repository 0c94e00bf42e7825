import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { promisify } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import * as postgres from 'nestjs-ballast/postgres';
import { afterTest } from '../support/cleanup.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, startPostgres } from '../support/postgres.js';
import { describeWith } from '../support/requires.js';
import { shop } from './shop.js';

const PATIENCE_MS = 180_000;
const node = (...args: string[]) =>
  promisify(execFile)(process.execPath, args, { timeout: PATIENCE_MS });
const describeClients = describeWith(
  existsSync('test/clients/node_modules/kysely'),
  'The set of real clients',
  'npm run install:clients',
);

describeClients('the adapters', () => {
  describePostgres('on PostgreSQL', () => {
    // Each scene gives its result, and then the rows that it has left.
    it.each(['TypeORM', 'Prisma', 'Drizzle', 'Kysely', 'MikroORM'])(
      'work with %s',
      async (orm) => {
        const server = await startPostgres();
        afterTest(() => server.stop());
        await connectPool(server).query(
          'CREATE TABLE orders (id serial PRIMARY KEY, ref text, amount numeric DEFAULT 1.5)',
        );
        const { stdout } = await node('test/clients/orms.js', orm, server.url);
        // Knex prints a line for a connection that it has lost.
        expect(JSON.parse(stdout.split('\n').at(-1)!)).toEqual({
          'a replay in another process': [['number', true], "it's $1 or ?"],
          'two deadlocks': [1, 'order'],
          'nested calls': ['ECONNREFUSED', 'inner', 'outer'],
          detach: ['ECONNREFUSED', 'audit'],
          steps: [1, 'step'],
          'a timeout': ['TIMEOUT'],
          'a hung method, whose connection the server ends': ['TIMEOUT'],
          'six seconds at repeatable read': ['committed', 'late', 'long'],
          'another database': [expect.stringMatching("another database than the pool's")],
          ...(orm === 'MikroORM' && { entities: ['saved', 'charged in 1', 'loaded changed'] }),
          warnings: [],
        });
      },
      PATIENCE_MS,
    );
  });

  it(
    "take each ORM's own types",
    async () => {
      const flags = [
        '--ignoreConfig',
        '--noEmit',
        '--strict',
        '--skipLibCheck',
        '--module',
        'nodenext',
      ];
      const compiled = await node(
        'node_modules/typescript/bin/tsc',
        ...flags,
        'test/clients/orm-types.ts',
      ).catch((error) => error);
      expect(compiled).toEqual({ stdout: '', stderr: '' });
    },
    PATIENCE_MS,
  );
});

describe('an adapter', () => {
  const adapters = Object.keys(postgres).filter((name) => name.endsWith('Transactions'));

  it.each(adapters)('such as %s says what it takes', (name) => {
    expect(() => postgres[name]({})).toThrow(`${name}(): its first argument must be`);
  });

  describePostgres('of your own', () => {
    it('fails boot if it opens no transaction, but not if the database is down', async () => {
      const server = await startPostgres();
      const pool = connectPool(server);
      const store = () =>
        new postgres.PostgresIdempotencyStore(pool, { transaction: (run) => run(pool) });
      await expect(shop(store(), { transactional: true })).rejects.toThrow('inside a transaction');
      await server.stop();
      await expect(shop(store(), { transactional: true })).resolves.toBeDefined();
    });
  });
});
