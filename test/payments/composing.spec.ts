import { describe, expect, it, jest } from '@jest/globals';
import { ConflictException, Injectable } from '@nestjs/common';
import { afterCommit, currentCall, detach, Idempotent, Timeout } from 'nestjs-ballast';
import { currentTransaction, PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import pg from 'pg';
import { connectionLost } from '../idempotency/ledger-store.js';
import { bootService } from '../support/app.js';
import { deferred, delay, failure, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres } from '../support/postgres.js';
import { rejecting } from '../support/protect.js';
import { startLossyProxy } from '../support/servers/lossy-proxy.js';
import { afterTest } from '../support/cleanup.js';
import { DEADLOCK, INSERT, useDatabase, withDefault } from './database.js';
import { codeOf, refused, retries, step } from './shop.js';

const sql = (text: string, ...values: unknown[]) => currentTransaction().query(text, values);
const write = (ref: string) => sql(INSERT, ref).then(() => ref);
const terms = { key: (id) => id, fingerprint: false } as const;
type Work = () => any;

@Injectable()
class Orders {
  @Idempotent({ ...terms, name: 'outer', transactional: true })
  async outer(_id: string, work: Work) {
    return work();
  }

  @Idempotent({ ...terms, transactional: true })
  async inner(_id: string, work: Work) {
    return work();
  }

  @Idempotent({ ...terms, transactional: true })
  @retries()
  async retried(_id: string, work: Work) {
    return work();
  }

  @Idempotent({ ...terms, transactional: true, onUnknown: 'refuse' })
  async strict(_id: string, work: Work) {
    return work();
  }

  @Idempotent({ ...terms, transactional: true })
  @Timeout(400)
  async timed(_id: string, work: Work) {
    return work();
  }

  @Idempotent({ ...terms, name: 'brief', transactional: true, lease: 300, wait: 0 })
  async brief(_id: string, work: Work) {
    return work();
  }

  @Idempotent({ ...terms, onUnknown: 'refuse' })
  async plain(_id: string, work: Work) {
    return work();
  }

  @retries()
  async helper(work: Work) {
    return work();
  }
}

describePostgres("transactions of the store's pool", () => {
  const db = useDatabase();

  async function setUp(config: pg.PoolConfig = {}, server: { url: string } = db.server) {
    const pool = connectPool(server, { max: 4, ...config });
    const store = new PostgresIdempotencyStore(pool);
    const booted = await bootService(Orders, { idempotency: { store, storeTimeout: '20s' } });
    return { ...booted, pool };
  }

  describe.each(['read committed', 'repeatable read', 'serializable'])('at %s', (level) => {
    const open = () => setUp(withDefault(level));

    it("give a nested method its caller's connection and fate", async () => {
      const { service } = await open();
      const inner = jest.fn(() => write('inner'));
      const both = () => write('outer').then(() => service.inner('1', inner));
      await failure(service.outer('1', () => both().then(rejecting(refused()))));
      expect(await db.orders()).toEqual([]);
      expect([await service.outer('1', both), await service.inner('1', inner)]).toEqual([
        'inner',
        'inner',
      ]);
      expect([await db.orders(), inner.mock.calls.length]).toEqual([['inner', 'outer'], 2]);
    });

    it('nest many calls at once on a pool of four', async () => {
      const { service } = await open();
      const nested = (id: string) =>
        Promise.all(
          ['a', 'b', 'a'].map((part) => service.inner(id + part, () => write(id + part))),
        );
      // Serializable transactions may conflict, and whoever chooses that level starts them over.
      const place = (id: string) =>
        service
          .outer(id, () => nested(id))
          .catch((error) => {
            if (level === 'serializable' && error.code === '40001') return place(id);
            throw error;
          });
      await Promise.all(['1', '2', '3', '4'].map(place));
      expect(await db.orders()).toEqual(['1a', '1b', '2a', '2b', '3a', '3b', '4a', '4b']);
    });

    it('undo only the nested method whose failure is caught, and retry it alone', async () => {
      const { service } = await open();
      const flaky = () =>
        write('flaky').then(() => currentCall().attempt < 3 && Promise.reject(refused()));
      await service.outer('1', async () => {
        await write('outer');
        await failure(
          service.inner('1', () => write('declined').then(rejecting(new ConflictException()))),
        );
        await failure(service.inner('2', () => write('broken').then(() => sql('SELECT 1/0'))));
        await service.retried('3', flaky);
      });
      expect(await db.orders()).toEqual(['flaky', 'outer']);
      await expect(service.inner('1', () => 1)).rejects.toBeInstanceOf(ConflictException);
    });

    it('commit after several renewals of their lease, and keep duplicates out', async () => {
      const [{ service, resilience }, other] = [await open(), await open()];
      await service.brief('1', async () => {
        await write('long');
        await sql('SELECT pg_sleep(0.7)');
        if (level === 'read committed') return;
        expect(await codeOf(detach(() => other.service.brief('1', () => write('twin'))))).toBe(
          'KEY_IN_USE',
        );
        expect(await codeOf(resilience.idempotency('brief').release({ key: '1' }))).toBe(
          'KEY_IN_USE',
        );
      });
      expect(await db.orders()).toEqual(['long']);
    });

    it('run a step again if its writes were rolled back, and not if it made none', async () => {
      const { service } = await open();
      const charge = jest.fn(() => 'charged');
      const last = jest.fn(async () => 'done').mockRejectedValueOnce(refused());
      const work = async () => [
        await step('save', () => write('row')),
        await step('charge', charge),
        await last(),
      ];
      await failure(service.strict('1', work));
      expect(await service.strict('1', work)).toEqual(['row', 'charged', 'done']);
      expect([await db.orders(), charge.mock.calls.length]).toEqual([['row'], 1]);
    });

    it('take a role and a search path, as for row-level security', async () => {
      const role = `tenant_${level.replace(' ', '_')}`;
      await db.admin.query(`CREATE ROLE ${role}; GRANT INSERT ON orders TO ${role}`);
      const { service } = await open();
      const who = async () => (await sql('SELECT current_user AS name')).rows[0].name;
      const work = async () => {
        await sql(`SET LOCAL ROLE ${role}`);
        await service.inner('1', () => write('inner'));
        await sql('SET LOCAL search_path = elsewhere');
        return who();
      };
      expect([await service.outer('1', work), await service.outer('1', work)]).toEqual([
        role,
        role,
      ]);
      expect(await db.orders()).toEqual(['inner']);
    });
  });

  it('commit after a renewal at a level that the method has chosen', async () => {
    const { service } = await setUp();
    await service.brief('1', async () => {
      await sql('SET TRANSACTION ISOLATION LEVEL SERIALIZABLE');
      await write('long');
      await delay(400);
    });
    expect(await db.orders()).toEqual(['long']);
  });

  it('keep a nested call that was not awaited with its caller', async () => {
    const { service } = await setUp();
    let nested!: Promise<unknown>;
    await failure(
      service.outer('1', () => {
        nested = service.inner('1', () => write('inner'));
        throw refused();
      }),
    );
    await nested;
    expect([await db.orders(), await service.inner('1', () => 'again')]).toEqual([[], 'again']);
  });

  it("roll back whole if a nested failure has undone its caller's write", async () => {
    const { service } = await setUp();
    const [began, written] = [deferred(), deferred()];
    const work = async () => {
      const nested = failure(
        service.inner('1', () => (began.resolve(), written.promise.then(rejecting(refused())))),
      );
      await began.promise;
      await write('beside');
      written.resolve();
      await nested;
      await write('after');
    };
    await expect(service.outer('1', work)).rejects.toThrow(
      'while its caller was using the same connection',
    );
    expect(await db.orders()).toEqual([]);
  });

  it('never commit half of a nested method that timed out', async () => {
    const { service } = await setUp();
    const gate = deferred();
    const half = () =>
      write('half')
        .then(() => gate.promise)
        .then(() => write('rest'));
    expect(await codeOf(service.outer('1', () => service.timed('1', half).catch(() => 0)))).toBe(
      'TIMEOUT',
    );
    gate.resolve();
    expect(await service.timed('1', () => write('whole'))).toBe('whole');
    expect(await db.orders()).toEqual(['whole']);
  });

  it('are left by detach', async () => {
    const { service } = await setUp();
    await failure(
      service.outer('1', async () => {
        expect(() => detach(currentTransaction)).toThrow('no transaction is open');
        await detach(() => service.inner('1', () => write('audit')));
        throw refused();
      }),
    );
    expect(await db.orders()).toEqual(['audit']);
  });

  it('cancel their statement at a timeout', async () => {
    const { service, pool } = await setUp();
    const ended = deferred<any>();
    expect(
      await codeOf(
        service.timed('1', () =>
          sql('SELECT pg_sleep(600)').catch(
            (error) => (ended.resolve(error), Promise.reject(error)),
          ),
        ),
      ),
    ).toBe('TIMEOUT');
    expect((await ended.promise).code).toBe('57014');
    await until(() => pool.idleCount === pool.totalCount);
    expect([await db.sleepers(), await service.timed('1', () => write('next'))]).toEqual([
      0,
      'next',
    ]);
  });

  it.each(['helper', 'retried'])('restart after a deadlock in a nested %s method', async (kind) => {
    const { service } = await setUp();
    let tries = 0;
    const deadlocking = () => sql(++tries < 3 ? DEADLOCK : 'SELECT 1');
    const nested = () =>
      kind === 'helper'
        ? service.helper(deadlocking)
        : service.retried('2', deadlocking).then(() => 0);
    const attempt = await service.retried('1', () =>
      write('order')
        .then(nested)
        .then(() => currentCall().attempt),
    );
    expect([attempt, tries, await db.orders()]).toEqual([3, 3, ['order']]);
  });

  it('let a helper retry what has not hurt them', async () => {
    const { service } = await setUp();
    const elsewhere = jest
      .fn(async () => 'ok')
      .mockImplementationOnce(() => db.admin.query(DEADLOCK) as any);
    expect(await service.outer('1', () => service.helper(elsewhere))).toBe('ok');
  });

  it('keep the record of a plain method that wrote nothing in them, and of no other', async () => {
    const { service } = await setUp();
    const charge = jest.fn(() => 'charged');
    await failure(
      service.outer('1', async () => {
        await service.plain('charge', charge);
        await service.plain('row', () => write('row'));
        expect(await service.plain('row', () => 'again')).toBe('row');
        throw refused();
      }),
    );
    expect([await service.plain('charge', charge), charge.mock.calls.length]).toEqual([
      'charged',
      1,
    ]);
    expect(await codeOf(service.plain('row', () => 'again'))).toBe('OUTCOME_UNKNOWN');
  });

  it.each<[string, (charge: () => Promise<unknown>, service: Orders) => unknown]>([
    [
      'after a statement has failed',
      (charge) => sql('SELECT 1/0').catch(() => charge().then(rejecting(refused()))),
    ],
    [
      'beside a failure',
      (charge) => Promise.all([charge(), write('row').then(() => sql('SELECT 1/0'))]),
    ],
    [
      'beside a nested write',
      (charge, service) =>
        Promise.all([charge(), service.inner('1', () => write('row'))]).then(rejecting(refused())),
    ],
  ])('never repeat a charge that is made %s', async (_, scene) => {
    const { service } = await setUp();
    const gateway = jest.fn(() => delay(50).then(() => 'charged'));
    const charge = () => service.plain('charge', gateway);
    await failure(service.outer('1', () => scene(charge, service)));
    expect([await charge(), gateway.mock.calls.length]).toEqual(['charged', 1]);
  });

  it("keep no record of what a savepoint of the user's has undone", async () => {
    const { service } = await setUp();
    await service.outer('1', async () => {
      await service.plain('kept', () => write('kept'));
      await sql('SAVEPOINT own');
      await service.plain('plain', () => write('plain'));
      await service.inner('1', () => write('inner'));
      await sql('ROLLBACK TO own');
    });
    expect([await service.plain('kept', () => 0), await service.inner('1', () => 'again')]).toEqual(
      ['kept', 'again'],
    );
    expect([await codeOf(service.plain('plain', () => 0)), await db.orders()]).toEqual([
      'OUTCOME_UNKNOWN',
      ['kept'],
    ]);
  });

  it("do not wait for each other's keys", async () => {
    const { service } = await setUp();
    const inner = (id: string) => service.inner(id, () => write(id));
    await service.outer('1', () =>
      Promise.all([service.retried('mid', () => inner('k')), inner('k')]),
    );

    const taken = [deferred(), deferred()];
    const cross = (n: number, [first, second]: string) =>
      service.retried(first, async () => {
        await inner(first);
        taken[n].resolve();
        await taken[1 - n].promise;
        await inner(second);
      });
    await Promise.all([cross(0, 'ab'), cross(1, 'ba')]);
    expect(await db.orders()).toEqual(['a', 'b', 'k']);
  });

  it("follow onUnknown for a step's outcome", async () => {
    const { service } = await setUp();
    const charge = jest.fn(rejecting(connectionLost()));
    const work = () => step('charge', charge);
    await failure(service.strict('1', work));
    expect([await codeOf(service.strict('1', work)), charge.mock.calls.length]).toEqual([
      'OUTCOME_UNKNOWN',
      1,
    ]);
    await failure(service.outer('1', work));
    expect(await service.outer('1', () => step('charge', () => currentCall().recovered))).toBe(
      true,
    );
  });

  it('send one statement at a time, and none once they have ended', async () => {
    const { service, pool } = await setUp();
    let [running, most] = [0, 0];
    pool.on('connect', (client: any) => {
      const query = client.query.bind(client);
      client.query = (...args) => {
        if (typeof args.at(-1) === 'function') return query(...args);
        most = Math.max(most, ++running);
        return query(...args).finally(() => running--);
      };
    });
    let kept!: any;
    await service.brief('1', async () => {
      kept = currentTransaction();
      await Promise.all([sql('SELECT pg_sleep(0.8)'), write('a'), write('b')]);
    });
    expect(most).toBe(1);
    await expect(kept.query(INSERT, ['late'])).rejects.toThrow('has ended');
  });

  describe('afterCommit', () => {
    it('runs once, outside the transaction, for the attempt that committed', async () => {
      const { service } = await setUp();
      const mails: unknown[] = [];
      const mail = (name: string) => afterCommit(() => mails.push([name, currentCall().attempt]));
      await service.retried('1', async () => {
        mail(`attempt ${currentCall().attempt}`);
        await service.inner('1', () => mail('nested'));
        await failure(service.inner('2', () => (mail('undone'), Promise.reject(refused()))));
        if (currentCall().attempt < 3) throw refused();
        expect(mails).toEqual([]);
      });
      await service.retried('1', () => mail('replay'));
      expect(mails).toEqual([
        ['attempt 3', 1],
        ['nested', 1],
      ]);
    });

    it('runs when only the reply to COMMIT was lost', async () => {
      const proxy = await startLossyProxy(db.server);
      afterTest(() => proxy.stop());
      const { service } = await setUp({}, proxy);
      const mail = jest.fn();
      void proxy.loseReply('COMMIT').then(() => proxy.loseReply('SELECT 1 FROM'));
      await service.retried('1', () => afterCommit(mail));
      expect([proxy.counts.lostReplies, mail.mock.calls.length]).toEqual([2, 1]);
    });

    it('neither holds up nor fails the caller', async () => {
      const { service } = await setUp();
      const slow = deferred();
      const work = () => {
        afterCommit(() => slow.promise);
        afterCommit(() => currentTransaction());
        return 'placed';
      };
      expect(await service.outer('1', work)).toBe('placed');
      slow.resolve();
      expect(logged(/afterCommit\(\) failed.*no transaction is open/)).toHaveLength(1);
      expect(() => afterCommit(() => 0)).toThrow('no transaction is open');
    });
  });
});
