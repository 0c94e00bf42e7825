import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import pg from 'pg';
import { until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, type PostgresServer, startPostgres } from '../support/postgres.js';
import { bid, CLAIMED } from './bids.js';

describePostgres('PostgresIdempotencyStore', () => {
  let server: PostgresServer;
  beforeAll(async () => {
    server = await startPostgres();
  });
  afterAll(() => server.stop());

  const count = async (pool: pg.Pool, table: string) =>
    (await pool.query(`SELECT count(*)::int FROM ${table}`)).rows[0].count;

  const addExpired = (pool: pg.Pool, table: string, rows: number) =>
    pool.query(`${PostgresIdempotencyStore.tableSql(table)}
      INSERT INTO ${table} SELECT gen_random_uuid(), 1, '', '', false, now(), now(), '1'
      FROM generate_series(1, ${rows})`);

  it('creates its table while other instances do the same', async () => {
    const pools = Array.from({ length: 6 }, () => connectPool(server));
    for (let round = 0; round < 10; round++) {
      const stores = pools.map(
        (pool) => new PostgresIdempotencyStore(pool, { table: `t${round}` }),
      );
      const answers = await Promise.all(stores.map((store) => store.claim(bid())));
      expect(answers).toEqual(pools.map(() => CLAIMED));
    }
  });

  it('tries again after it could not create its table', async () => {
    const pool = connectPool(server);
    const store = new PostgresIdempotencyStore(pool, { table: 'Later-On.order' });
    await expect(store.claim(bid())).rejects.toThrow('schema "Later-On" does not exist');
    await pool.query('CREATE SCHEMA "Later-On"');
    expect(await store.claim(bid())).toEqual(CLAIMED);
    expect(await count(pool, '"Later-On"."order"')).toBe(1);
  });

  it('runs on a migrated table, as a role that may create nothing', async () => {
    const admin = connectPool(server);
    await admin.query('CREATE ROLE app LOGIN');
    const pool = connectPool({ url: server.url.replace('postgres@', 'app@') });
    const store = new PostgresIdempotencyStore(pool, {
      table: 'migrated',
      createTable: 'false' as never,
    });
    await expect(store.claim(bid())).rejects.toThrow(/migrated does not exist.*tableSql\(\)/);

    await admin.query(PostgresIdempotencyStore.tableSql('migrated'));
    await admin.query('GRANT SELECT, INSERT, UPDATE, DELETE ON migrated TO app');
    const claim = bid();
    expect(await store.claim(claim)).toEqual(CLAIMED);
    expect(await store.transact(claim, async () => '1')).toBe(true);
  });

  it('takes two statements for a first call and one for a replay', async () => {
    const pool = connectPool(server);
    const store = new PostgresIdempotencyStore(pool, { sweepInterval: false });
    await store.claim(bid());
    const query = jest.spyOn(pool, 'query');
    const claim = bid();
    await store.claim(claim);
    await store.complete(claim, '1');
    expect(query).toHaveBeenCalledTimes(2);
    expect(await store.claim(bid({ key: claim.key }))).toMatchObject({ state: 'done' });
    expect(query).toHaveBeenCalledTimes(3);
  });

  it('deletes expired rows in batches, and no others', async () => {
    const pool = connectPool(server);
    await addExpired(pool, 'batches', 2500);
    const store = new PostgresIdempotencyStore(pool, { table: 'batches', sweepInterval: false });
    await store.claim(bid({ leaseMs: 0 }));
    const query = jest.spyOn(pool, 'query');
    expect(await store.deleteExpired()).toBe(2500);
    expect(query).toHaveBeenCalledTimes(3);
    expect(await count(pool, 'batches')).toBe(1);
  });

  it('sweeps as traffic comes, once an interval', async () => {
    const pool = connectPool(server);
    await addExpired(pool, 'swept', 1500);
    const store = new PostgresIdempotencyStore(pool, { table: 'swept', sweepInterval: '1 hour' });
    const sweep = jest.spyOn(store, 'deleteExpired');
    await store.claim(bid());
    expect(await sweep.mock.results[0]?.value).toBe(1500);
    await store.claim(bid());
    expect(sweep).toHaveBeenCalledTimes(1);

    jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 3_600_001);
    await store.claim(bid());
    expect(sweep).toHaveBeenCalledTimes(2);
  });

  it("goes by the server's clock", async () => {
    const store = new PostgresIdempotencyStore(connectPool(server, { idleTimeoutMillis: 0 }));
    const { key } = bid();
    await store.claim(bid({ key }));
    jest.useFakeTimers({ now: Date.now() + 1e10, doNotFake: ['nextTick', 'setImmediate'] });
    expect(await store.claim(bid({ key }))).toEqual({ state: 'running' });
  });

  it('stops preparing statements when a session forgets them, as behind a pooler', async () => {
    const pool = connectPool(server, { max: 1 });
    const store = new PostgresIdempotencyStore(pool, { sweepInterval: false });
    for (let n = 0; n < 3; n++) {
      expect(await store.claim(bid())).toEqual(CLAIMED);
      await pool.query('DEALLOCATE ALL');
    }
    await store.claim(bid());
    expect(await count(pool, 'pg_prepared_statements')).toBe(0);
  });

  it('outlives a crash of the server, with its records', async () => {
    const pool = connectPool(server);
    const store = new PostgresIdempotencyStore(pool, { sweepInterval: false });
    const claim = bid();
    await store.claim(claim);
    await store.complete(claim, '1');
    await server.restart();
    await until(() => pool.totalCount === 0);
    expect(logged(/idle connection was lost/)).toHaveLength(1);
    expect(await store.claim(bid({ key: claim.key }))).toEqual({ state: 'done', record: '1' });
  });

  it('refuses a row of another format', async () => {
    const pool = connectPool(server);
    const store = new PostgresIdempotencyStore(pool);
    const claim = bid({ leaseMs: 0 });
    await store.claim(claim);
    await pool.query('UPDATE ballast_idempotency SET format = 2 WHERE key = $1', [claim.key]);
    await expect(store.claim(bid({ key: claim.key }))).rejects.toThrow('of format 1');
  });
});

it.each([
  ['a client', new pg.Client(), {}, /must be a pool, not a client/],
  ['a URL', 'postgres://', {}, /must be a pool/],
  ['SQL as a table', new pg.Pool(), { table: 'a"; DROP TABLE b' }, /"table" must be/],
  ['a name that would be cut', new pg.Pool(), { table: 'a'.repeat(53) }, /at most 52/],
  ['no transactions', new pg.Pool(), { maxTransactions: 0 }, /"maxTransactions" must be/],
  ['a misspelt option', new pg.Pool(), { tableName: 'a' }, /"tableName" is unknown/],
])('PostgresIdempotencyStore refuses %s', (_, pool, options, message) => {
  expect(() => new PostgresIdempotencyStore(pool as never, options as never)).toThrow(message);
});
