import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import pg from 'pg';
import { stopped } from '../http/server.js';
import { failure, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describePostgres, type PostgresServer, startPostgres } from '../support/postgres.js';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { verdict } from './verdict.js';

const verdictOf = async (promise: Promise<unknown>) => verdict(await failure(promise));

describePostgres('pg', () => {
  let server: PostgresServer;
  beforeAll(async () => {
    server = await startPostgres();
  }, 120_000);
  afterAll(() => server.stop());

  async function connect(options: pg.ClientConfig = {}) {
    const home = { host: '127.0.0.1', port: server.port, user: 'postgres', database: 'postgres' };
    const client = new pg.Client({ ...home, ...options }).on('error', () => undefined);
    await client.connect();
    afterTest(() => client.end());
    return client;
  }

  it.each([
    ['create temp table t (id int unique); insert into t values (1), (1)', 'permanent'],
    ["select 'x'::int", 'permanent'],
    ['set statement_timeout = 10; select pg_sleep(20)', 'transient'],
    ['select pg_terminate_backend(pg_backend_pid())', 'transient?'],
  ])('%s', async (sql, kind) => {
    expect(await verdictOf((await connect()).query(sql))).toBe(kind);
  });

  it('a lock timeout, a deadlock and a serialization failure', async () => {
    const [a, b] = [await connect(), await connect()];
    const update = (id: number) => `update stock set n = n + 1 where id = ${id}`;
    await a.query('create table stock as select generate_series(1, 2) as id, 0 as n');
    await a.query(`set deadlock_timeout = 10; begin; ${update(1)}`);
    const errors = [await failure(b.query(`set lock_timeout = 10; ${update(1)}`))];
    await b.query(`set deadlock_timeout = 10; begin; ${update(2)}`);
    const crossed = await Promise.allSettled([a.query(update(2)), b.query(update(1))]);
    errors.push(crossed.find((outcome) => outcome.status === 'rejected')?.reason);
    await Promise.all([a.query('rollback'), b.query('rollback')]);
    await a.query('begin isolation level repeatable read; select * from stock');
    await b.query(update(1));
    errors.push(await failure(a.query(update(1))));
    expect(errors.map((error) => `${error.code} ${verdict(error)}`)).toEqual([
      '55P03 transient',
      '40P01 transient',
      '40001 transient',
    ]);
  });

  it('connections that cannot be had', async () => {
    await (await connect()).query('create role crowded login connection limit 0');
    expect(await verdictOf(connect({ user: 'crowded' }))).toBe('transient');
    expect(await verdictOf(connect({ user: 'stranger' }))).toBe('bug');
    expect(await verdictOf(connect({ port: (await stopped()).port }))).toBe('transient');
  });

  it("a pool's timeout, and the client's", async () => {
    const pool = new pg.Pool({ connectionString: server.url, max: 1 });
    const held = await pool.connect();
    afterTest(() => (held.release(), pool.end()));
    pool.options.connectionTimeoutMillis = 10;
    expect(await verdictOf(pool.connect())).toBe('transient');
    const impatient = await connect({ query_timeout: 10 });
    expect(await verdictOf(impatient.query('select pg_sleep(5)'))).toBe('transient?');
  });

  it('a server that dies during a query', async () => {
    const lost = verdictOf((await connect()).query('select pg_sleep(20)'));
    await server.restart();
    expect(await lost).toBe('transient?');
  });
});

describeRedis('ioredis', () => {
  let server: RedisServer;
  beforeAll(async () => {
    server = await startRedis();
  });
  afterAll(() => server.stop());

  function connect(options = {}) {
    const client = new Redis({ host: '127.0.0.1', port: server.port, ...options });
    afterTest(() => client.disconnect());
    return client.on('error', () => undefined);
  }

  it('what the server answers', async () => {
    const client = connect();
    await client.set('text', 'x');
    expect(await verdictOf(client.lpush('text', 1))).toBe('permanent');
    expect(await verdictOf(client.incr('text'))).toBe('permanent');
    expect(await verdictOf(client.auth('stranger', 'wrong'))).toBe('bug');
    await client.config('SET', 'maxmemory', '1');
    afterTest(() => client.config('SET', 'maxmemory', '0'));
    expect(await verdictOf(client.set('more', 'x'))).toBe('transient');
  });

  it('a command timeout', async () => {
    const client = connect({ commandTimeout: 1000 });
    expect(await verdictOf(client.blpop('empty', 0))).toBe('transient?');
  });

  it.each([
    ['no reconnection', { retryStrategy: () => null }],
    ['no retries', { maxRetriesPerRequest: 0 }],
  ])('a lost connection, with %s', async (_name, options) => {
    const client = connect(options);
    await client.ping();
    const lost = verdictOf(client.blpop('empty', 0));
    await server.cli('client', 'kill', 'type', 'normal');
    expect(await lost).toBe('transient?');
  });

  it('a command that was never sent', async () => {
    const client = connect({ port: (await stopped()).port, enableOfflineQueue: false });
    await until(() => client.status === 'reconnecting');
    expect(await verdictOf(client.get('x'))).toBe('transient');
  });
});
