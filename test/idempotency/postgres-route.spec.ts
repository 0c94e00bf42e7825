import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Controller, Post } from '@nestjs/common';
import { currentCall, Idempotent, Retry, Timeout } from 'nestjs-ballast';
import { currentTransaction, PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { platforms, serve } from '../support/app.js';
import { describePostgres, type PostgresServer, startPostgres } from '../support/postgres.js';
import { connectPool } from '../support/postgres-pool.js';
import { connectionLost } from './ledger-store.js';

describePostgres('a transactional POST route with a retry', () => {
  let server: PostgresServer;
  beforeAll(async () => {
    server = await startPostgres();
  }, 120_000);
  afterAll(() => server.stop());

  it.each(platforms)(
    'commits once for a key, and once for each request without one, on %s',
    async (platform) => {
      @Controller()
      class Deposits {
        @Post()
        @Idempotent({ name: platform, transactional: true, wait: '20s', storeTimeout: '20s' })
        @Retry({ attempts: 2, backoff: () => 0 })
        @Timeout('20s')
        async create() {
          const { rows } = await currentTransaction().query(
            `INSERT INTO ${platform} DEFAULT VALUES RETURNING id`,
          );
          if (currentCall().attempt === 1) throw connectionLost();
          return rows[0];
        }
      }
      const pool = connectPool(server);
      await pool.query(`CREATE TABLE ${platform} (id serial)`);
      const store = new PostgresIdempotencyStore(pool);
      const { post } = await serve(
        platform,
        { controllers: [Deposits] },
        { idempotency: { store } },
      );
      const send = async (headers = {}) => (await post('/', {}, headers)).json();

      const duplicates = Array.from({ length: 5 }, () => send({ 'idempotency-key': 'k' }));
      expect(await Promise.all(duplicates)).toEqual(Array(5).fill({ id: 2 }));
      expect([await send(), await send()]).toEqual([{ id: 4 }, { id: 6 }]);
      const { rows } = await pool.query(`SELECT id FROM ${platform} ORDER BY id`);
      expect(rows).toEqual([{ id: 2 }, { id: 4 }, { id: 6 }]);
    },
  );
});
