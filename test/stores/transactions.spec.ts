import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { currentCall, Idempotent, Retry, Timeout } from 'nestjs-ballast';
import { currentTransaction, PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import pg from 'pg';
import { DataSource, type EntityManager, EntitySchema } from 'typeorm';
import { bootService } from '../support/app.js';
import { deferred, delay, failure, track, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres, type PostgresServer, startPostgres } from '../support/postgres.js';
import { startLossyProxy } from '../support/servers/lossy-proxy.js';
import { bid, CLAIMED, RECOVERED } from './bids.js';

const Effect = new EntitySchema<{ id: number; key: string }>({
  name: 'effects',
  columns: { id: { type: Number, primary: true, generated: true }, key: { type: String } },
});

const sql = (text: string, ...values: unknown[]) => currentTransaction().query(text, values);
const write = (key: string) => sql('INSERT INTO effects (key) VALUES ($1)', key);
const writing = (key: string) => () => write(key).then(() => '1');

describePostgres('transactions', () => {
  let server: PostgresServer;
  let admin: pg.Pool;
  beforeAll(async () => {
    server = await startPostgres();
    admin = new pg.Pool({ connectionString: server.url });
    await admin.query(`${PostgresIdempotencyStore.tableSql()}
      CREATE TABLE effects (id serial, key text);
      CREATE TABLE checked_late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`);
  });
  afterAll(async () => {
    await admin.end();
    await server.stop();
  });

  const effectsOf = async (key: string) =>
    (await admin.query('SELECT FROM effects WHERE key = $1', [key])).rowCount;

  async function startProxy() {
    const proxy = await startLossyProxy(server);
    afterTest(() => proxy.stop());
    return proxy;
  }

  async function openOrm({ url }: { url: string }, poolSize = 10) {
    const orm = new DataSource({ type: 'postgres', driver: pg, url, poolSize, entities: [Effect] });
    await orm.initialize();
    afterTest(() => orm.destroy());
    return { orm, pool: (orm.driver as any).master as pg.Pool };
  }

  const owners = {
    async pg(to: { url: string } = server, max = 10) {
      const pool = connectPool(to, { max });
      return { pool, store: new PostgresIdempotencyStore(pool, { sweepInterval: false }) };
    },
    async TypeORM(to: { url: string } = server, max = 10) {
      const { orm, pool } = await openOrm(to, max);
      const transaction = (run) => orm.transaction((manager) => run(manager));
      return {
        pool,
        store: new PostgresIdempotencyStore(pool, { transaction, sweepInterval: false }),
      };
    },
  };

  describe.each(Object.entries(owners))('that %s owns', (owner, open) => {
    async function claimed(to?: { url: string }, terms = {}) {
      const opened = await open(to);
      const claim = bid(terms);
      await opened.store.claim(claim);
      const stateOfKey = async () => (await opened.store.claim(bid({ key: claim.key }))).state;
      return { ...opened, claim, key: claim.key, stateOfKey };
    }

    it('shows the writes and the record only together', async () => {
      const { store, claim, key, stateOfKey } = await claimed();
      await store.transact(claim, async () => {
        await write(key);
        expect([await effectsOf(key), await stateOfKey()]).toEqual([0, 'running']);
        return '1';
      });
      expect([await effectsOf(key), await stateOfKey()]).toEqual([1, 'done']);
    });

    it('rolls back the writes of an owner that was taken over', async () => {
      const { store, claim, key } = await claimed(server, { leaseMs: 0 });
      const committed = await store.transact(claim, async () => {
        await write(key);
        expect(await store.claim(bid({ key }))).toEqual(RECOVERED);
        return '1';
      });
      expect([committed, await effectsOf(key)]).toEqual([false, 0]);
    });

    it.each<[string, () => Promise<unknown>, RegExp]>([
      ['swallows a failed statement', () => sql('SELECT 1/0').catch(() => 0), /SAVEPOINT/],
      ['runs ROLLBACK itself', () => sql('ROLLBACK'), /must not run COMMIT or ROLLBACK/],
      [
        'breaks a deferred constraint',
        () => sql('INSERT INTO checked_late VALUES (1), (1)'),
        /dup/,
      ],
    ])('saves nothing when the method %s', async (_, misstep, message) => {
      const { store, pool, claim, key, stateOfKey } = await claimed();
      const work = () =>
        write(key)
          .then(misstep)
          .then(() => '1');
      await expect(store.transact(claim, work)).rejects.toThrow(message);
      expect([await effectsOf(key), await stateOfKey()]).toEqual([0, 'running']);
      await until(() => pool.idleCount === pool.totalCount);
    });

    it('notices a COMMIT that rolled back without an error', async () => {
      const { store, pool, claim, key, stateOfKey } = await claimed();
      // Work that the method did not await fails between the record's write and COMMIT.
      pool.once('acquire', (client: any) => {
        const query = client.query.bind(client);
        client.query = (text, ...rest) => {
          if (text === 'COMMIT') query('SELECT 1/0').catch(() => undefined);
          return query(text, ...rest);
        };
      });
      await expect(store.transact(claim, writing(key))).rejects.toThrow('did not commit');
      expect([await effectsOf(key), await stateOfKey()]).toEqual([0, 'running']);
    });

    it('finds out that it committed when the reply was lost', async () => {
      const proxy = await startProxy();
      const { store, claim, key } = await claimed(proxy);
      void proxy.loseReply('COMMIT');
      expect(await store.transact(claim, writing(key))).toBe(true);
      expect([proxy.counts.lostReplies, await effectsOf(key)]).toEqual([1, 1]);
    });

    it('survives a connection that is ended in mid-transaction', async () => {
      const { store, claim, key } = await claimed();
      const cutOff = store.transact(claim, async () => {
        await write(key);
        const answer: any = await sql('SELECT pg_backend_pid() AS pid');
        const [{ pid }] = answer.rows ?? answer;
        await admin.query('SELECT pg_terminate_backend($1, 5000)', [pid]);
        return '1';
      });
      await failure(cutOff);
      expect(await store.transact(claim, writing(key))).toBe(true);
      expect(await effectsOf(key)).toBe(1);
    });

    it('keeps no duplicate waiting while an owner is frozen before COMMIT', async () => {
      const proxy = await startProxy();
      const frozen = await claimed(proxy);
      const { key } = frozen;
      await frozen.store.renew({ ...frozen.claim, leaseMs: 0 });
      const silenced = proxy.silenceFrom('COMMIT');
      const commit = failure(frozen.store.transact(frozen.claim, writing(key)));
      const cut = await silenced;

      const { store } = await open(server, 2);
      const answers = await Promise.all(
        Array.from({ length: 30 }, () => store.claim(bid({ key }))),
      );
      expect(new Set(answers.map(({ state }) => state))).toEqual(new Set(['running']));
      // Its own release waits, though not for long, and frees the key once the commit is off.
      await expect(store.release(frozen.claim)).rejects.toMatchObject({ code: '55P03' });
      cut();
      await commit;
      await store.release(frozen.claim);
      expect(await store.claim(bid({ key }))).toEqual(CLAIMED);
    });

    it.each(['COMMIT', 'SHOW server_version'])(
      'frees the locks of an owner that froze at %s',
      async (text) => {
        const proxy = await startProxy();
        const frozen = await claimed(proxy, { leaseMs: 1000 });
        const { key } = frozen;
        const lock = () => sql('SELECT pg_advisory_xact_lock(7)').then(writing(key));
        const thaw = deferred();
        const silenced = proxy.silenceFrom(text);
        const stale = frozen.store.transact(frozen.claim, async () => {
          await lock();
          if (text !== 'COMMIT') await thaw.promise;
          return '1';
        });
        track(stale);
        const cut = await silenced;

        const { store } = await open();
        const next = bid({ key });
        await until(async () => (await store.claim(next)).state === 'claimed');
        expect(await store.transact(next, lock)).toBe(true);
        cut();
        thaw.resolve();
        await failure(stale);
        expect(await effectsOf(key)).toBe(1);
      },
    );

    it('keeps the transaction of a live owner that is quiet for longer than its lease', async () => {
      const { store, claim } = await claimed(server, { leaseMs: 2000 });
      const committed = await store.transact(claim, async () => {
        await delay(2300);
        await sql('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
        return '1';
      });
      expect(committed).toBe(true);
    });

    it('leaves a connection free for claims, renewals and nested calls', async () => {
      const { store } = await open(server, 3);
      const gate = deferred();
      const claims = Array.from({ length: 8 }, () => bid());
      let running = 0;
      const all = claims.map(async (claim) => {
        await store.claim(claim);
        return store.transact(claim, async () => {
          running++;
          await gate.promise;
          const inner = bid();
          await store.claim(inner);
          return String(await store.transact(inner, writing('nested')));
        });
      });
      await until(() => running >= 2);
      for (const claim of claims) {
        expect(await store.renew(claim)).toBe(true);
        expect(await store.claim(bid({ key: claim.key }))).toEqual({ state: 'running' });
      }
      expect(running).toBe(2);
      gate.resolve();
      expect(await Promise.all(all)).toEqual(claims.map(() => true));
    });

    it('gives no transaction to work that outlives the method', async () => {
      const { store, claim } = await claimed();
      const ended = deferred();
      let leftOver!: Promise<unknown>;
      await store.transact(claim, async () => {
        leftOver = ended.promise.then(currentTransaction);
        return '1';
      });
      ended.resolve();
      await expect(leftOver).rejects.toThrow('the transaction has ended');
      expect(currentTransaction).toThrow('no transaction is open');
    });

    it('runs each retry of a decorated method in a new transaction', async () => {
      class Payments {
        @Idempotent({ key: (key) => key, transactional: true })
        @Retry({ attempts: 3, backoff: { delay: 1 } })
        async charge(key: string) {
          await write(key);
          if (currentCall().attempt < 3) throw new Error('flaky');
          return { at: new Date() };
        }
      }
      const idempotency = { store: (await open()).store, storeTimeout: '20s' };
      const { service } = await bootService(Payments, { idempotency });
      const { key } = bid();
      const results = await Promise.all(Array.from({ length: 20 }, () => service.charge(key)));
      expect(results).toEqual(results.map(() => results[0]));
      expect(await effectsOf(key)).toBe(1);
    });

    it('gives up on a BEGIN that is never answered', async () => {
      const proxy = await startProxy();
      class Payments {
        @Idempotent({ key: (key) => key, transactional: true })
        async charge(key: string) {
          await write(key);
        }
      }
      const idempotency = { store: (await open(proxy)).store, storeTimeout: '2s' };
      const { service } = await bootService(Payments, { idempotency });
      const { key } = bid();
      const silenced = proxy.silenceFrom(owner === 'pg' ? 'BEGIN' : 'START TRANSACTION');
      await expect(service.charge(key)).rejects.toMatchObject({
        code: 'IDEMPOTENCY_STORE_UNAVAILABLE',
      });
      (await silenced)();
      await service.charge(key);
      expect(await effectsOf(key)).toBe(1);
    });

    it('answers with the first commit when it could not learn of it until a retry', async () => {
      const proxy = await startProxy();
      class Payments {
        @Idempotent({ key: (key) => key, transactional: true })
        @Retry({ attempts: 3, backoff: { delay: 1 } })
        async charge(key: string) {
          await write(key);
          return currentCall().attempt;
        }
      }
      const idempotency = { store: (await open(proxy)).store, storeTimeout: '20s' };
      const { service } = await bootService(Payments, { idempotency });
      const { key } = bid();
      void proxy.loseReply('COMMIT').then(() => proxy.loseReply('SELECT 1 FROM'));
      expect([await service.charge(key), await service.charge(key)]).toEqual([1, 1]);
      expect([proxy.counts.lostReplies, await effectsOf(key)]).toEqual([2, 1]);
    });
  });

  it('never starts a call that timed out while it waited for a transaction', async () => {
    const store = new PostgresIdempotencyStore(connectPool(server), { maxTransactions: '1' });
    let runs = 0;
    class Payments {
      @Idempotent({ key: (key) => key, transactional: true })
      @Timeout(50)
      async charge(_key: string) {
        runs++;
      }
    }
    const { service } = await bootService(Payments, {
      idempotency: { store, storeTimeout: '20s' },
    });
    const [holder, gate] = [bid(), deferred<string>()];
    await store.claim(holder);
    const held = store.transact(holder, () => gate.promise);
    await expect(service.charge('queued')).rejects.toMatchObject({ code: 'TIMEOUT' });
    gate.resolve('1');
    await held;
    expect(await store.transact(holder, async () => '2')).toBe(false);
    expect(runs).toBe(0);
  });

  it('lets the server end the transaction of an attempt that timed out and hangs', async () => {
    const store = new PostgresIdempotencyStore(connectPool(server));
    const release = deferred();
    let locked = false;
    class Payments {
      @Idempotent({ key: (key) => key, transactional: true, lease: '1s' })
      @Timeout('1.5s')
      async charge(_key: string) {
        await sql('SELECT pg_advisory_xact_lock(8)');
        locked = true;
        await release.promise;
      }
    }
    const { service } = await bootService(Payments, {
      idempotency: { store, storeTimeout: '20s' },
    });
    await expect(service.charge('hangs')).rejects.toMatchObject({ code: 'TIMEOUT' });
    await admin.query('SELECT pg_advisory_xact_lock(8)');
    release.resolve();
    expect(locked).toBe(true);
  });

  describe('the transaction option', () => {
    async function transactWith(transaction, work: () => Promise<string> = async () => '1') {
      const store = new PostgresIdempotencyStore(connectPool(server), { transaction });
      const claim = bid();
      await store.claim(claim);
      return store.transact(claim, work);
    }

    it("gives the method TypeORM's manager, for repositories and nested transactions", async () => {
      const { orm } = await openOrm(server);
      const work = async () => {
        const manager = currentTransaction<EntityManager>();
        await manager.getRepository(Effect).save({ key: 'entity' });
        const undone = manager.transaction(async (nested) => {
          await nested.save(Effect, { key: 'entity' });
          throw new Error('to the savepoint');
        });
        await failure(undone);
        return '1';
      };
      expect(await transactWith((run) => orm.transaction('SERIALIZABLE', run), work)).toBe(true);
      expect(await effectsOf('entity')).toBe(1);
    });

    it('takes a query function beside an object that has none', async () => {
      const { orm } = await openOrm(server);
      const handle = {};
      const transaction = (run) =>
        orm.transaction((manager) => run(handle, (text, values) => manager.query(text, values)));
      const work = async () => String(expect(currentTransaction()).toBe(handle));
      expect(await transactWith(transaction, work)).toBe(true);
    });

    it("rethrows the method's error, whatever the ORM makes of it", async () => {
      const { orm } = await openOrm(server);
      const error = new Error('declined');
      const swallowing = (run) => orm.transaction(run).catch(() => undefined);
      expect(await failure(transactWith(swallowing, () => Promise.reject(error)))).toBe(error);
    });

    it.each<[string, (run: any) => unknown, RegExp]>([
      ['never calls run', () => undefined, /must await `run`/],
      ['gives nothing to query with', (run) => run({}), /an object with query/],
      ['gives a query without rows', (run) => run({}, async () => 1), /resolves with rows/],
      ['opens no transaction', (run) => run(admin), /transaction was not open/],
    ])('says so when it %s', async (_, transaction, message) => {
      await expect(transactWith(transaction)).rejects.toThrow(message);
    });
  });
});
