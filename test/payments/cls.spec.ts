import { describe, expect, it, jest } from '@jest/globals';
import { Global, Inject, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  afterCommit,
  currentCall,
  detach,
  Idempotent,
  MemoryIdempotencyStore,
  ResilienceModule,
} from 'nestjs-ballast';
import {
  clsTransactions,
  PostgresIdempotencyStore,
  typeOrmTransactions,
} from 'nestjs-ballast/postgres';
import pg from 'pg';
import { DataSource } from 'typeorm';
import { failure } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { letClsRequireNest } from '../support/cls.js';
import { recordingLogger } from '../support/logs.js';
import { connectPool } from '../support/postgres-pool.js';
import { describePostgres } from '../support/postgres.js';
import { rejecting } from '../support/protect.js';
import { DEADLOCK, INSERT, useDatabase, withDefault } from './database.js';
import { refused, retries } from './shop.js';

await letClsRequireNest();
const { ClsModule } = await import('nestjs-cls');
const { ClsPluginTransactional, Propagation, Transactional, TransactionHost } =
  await import('@nestjs-cls/transactional');
const { TransactionalAdapterTypeOrm } = await import('@nestjs-cls/transactional-adapter-typeorm');

type Work = () => any;
const terms = { key: (id) => id, fingerprint: false } as const;

@Injectable()
class Plain {
  constructor(@Inject(TransactionHost) readonly host: any) {}

  @Transactional()
  async around(work: Work) {
    return work();
  }

  @Transactional()
  async write(ref: string) {
    await this.host.tx.query(INSERT, [ref]);
    return ref;
  }

  @Idempotent(terms)
  async once(_id: string, work: Work) {
    return work();
  }

  @Transactional()
  @retries()
  async retryInside(work: Work) {
    return work();
  }

  @retries()
  @Transactional()
  async retryOutside(work: Work) {
    return work();
  }
}

@Injectable()
class Atomic extends Plain {
  @Idempotent({ ...terms, transactional: true })
  @retries()
  async place(_id: string, work: Work) {
    return work();
  }
}

describePostgres('with @nestjs-cls/transactional', () => {
  const db = useDatabase();

  async function setUp<T extends Plain>(
    type: new (host) => T,
    storeFor: (host, orm) => any,
    extra = {},
  ) {
    const orm = new DataSource({
      type: 'postgres',
      driver: pg,
      url: db.server.url,
      poolSize: 4,
      extra,
    });
    await orm.initialize();
    afterTest(() => orm.destroy());
    @Global()
    @Module({ providers: [{ provide: DataSource, useValue: orm }], exports: [DataSource] })
    class Database {}
    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
    @Module({
      imports: [
        Database,
        ClsModule.forRoot({ global: true, plugins: [new ClsPluginTransactional({ adapter })] }),
        ResilienceModule.forRootAsync({
          inject: [TransactionHost],
          useFactory: (host) => ({
            idempotency: { store: storeFor(host, orm), storeTimeout: '20s' },
          }),
        }),
      ],
      providers: [type],
    })
    class App {}
    const app = await NestFactory.createApplicationContext(App, {
      logger: recordingLogger,
      abortOnError: false,
    });
    afterTest(() => app.close());
    return app.get(type);
  }
  const postgres = (transaction?) =>
    new PostgresIdempotencyStore(connectPool(db.server), { transaction });
  const adapted = (host) => postgres(clsTransactions(host));
  const byHand = (host) => postgres((run) => host.withTransaction(() => run(host.tx)));

  describe.each([
    ['memory', () => new MemoryIdempotencyStore()],
    ['PostgreSQL', () => postgres()],
  ])('a plain method on a store in %s', (_, store) => {
    it("has a record only if its caller's transaction commits", async () => {
      const app = await setUp(Plain, store);
      const place = () =>
        app.once('1', () => app.write('order').then(() => currentCall().recovered));
      await failure(app.around(() => place().then(rejecting(refused()))));
      expect(await app.around(async () => [await place(), await place()])).toEqual([true, true]);
      expect([await place(), await db.orders()]).toEqual([true, ['order']]);
    });

    it('has none if COMMIT quietly rolls back', async () => {
      const app = await setUp(Plain, store);
      const mail = jest.fn();
      await app.around(async () => {
        await app.once('1', () => app.write('order'));
        afterCommit(mail);
        await failure(app.host.tx.query('SELECT 1/0'));
      });
      await app.once('1', () => app.write('again'));
      expect([await db.orders(), mail.mock.calls]).toEqual([['again'], []]);
    });

    it('keeps the record of a charge that no rollback undoes', async () => {
      const app = await setUp(Plain, store);
      const charge = jest.fn(() => 'charged');
      await failure(
        app.around(() =>
          app
            .write('order')
            .then(() => app.once('1', charge))
            .then(rejecting(refused())),
        ),
      );
      expect([await app.once('1', charge), charge.mock.calls.length]).toEqual(['charged', 1]);
    });
  });

  describe.each([
    ['the adapter', adapted, {}],
    ['the adapter, at repeatable read', adapted, withDefault('repeatable read')],
    ['a function of your own', byHand, {}],
  ])('a transactional method through %s', (_, store, extra) => {
    it('writes once through two deadlocks', async () => {
      const app = await setUp(Atomic, store, extra);
      const mail = jest.fn();
      await app.place('1', async () => {
        await app.write('order');
        afterCommit(mail);
        if (currentCall().attempt < 3) await app.host.tx.query(DEADLOCK);
      });
      expect([await db.orders(), mail.mock.calls.length]).toEqual([['order'], 1]);
    });

    it('commits with its caller, or not at all', async () => {
      const app = await setUp(Atomic, store, extra);
      const mail = jest.fn();
      const place = () => app.place('1', () => (afterCommit(mail), app.write('order')));
      await failure(app.around(() => app.write('undone').then(place).then(rejecting(refused()))));
      expect([await db.orders(), mail.mock.calls.length]).toEqual([[], 0]);
      await app.around(() => app.write('caller').then(place));
      expect([await place(), await db.orders(), mail.mock.calls.length]).toEqual([
        'order',
        ['caller', 'order'],
        1,
      ]);
    });
  });

  it('follows each propagation, and detach leaves', async () => {
    const app = await setUp(Atomic, adapted);
    const mails: string[] = [];
    const place = (id: string) =>
      app.place(id, () => (afterCommit(() => mails.push(id)), app.write(id)));
    await failure(
      app.place('outer', async () => {
        await app.host.withTransaction(Propagation.RequiresNew, () => place('new'));
        await app.host.withTransaction(Propagation.NotSupported, () => place('none'));
        await app.host.withTransaction(Propagation.Nested, () => place('nested'));
        await detach(() => place('detached'));
        throw new TypeError('a bug');
      }),
    );
    await app.around(() =>
      failure(
        app.host.withTransaction(Propagation.Nested, () =>
          place('undone').then(rejecting(refused())),
        ),
      ),
    );
    expect([await db.orders(), mails]).toEqual([
      ['detached', 'new', 'none'],
      ['new', 'none', 'detached'],
    ]);
    expect([await place('nested'), await place('undone'), mails.length]).toEqual([
      'nested',
      'undone',
      5,
    ]);
  });

  it('retries a deadlock only outside the transaction', async () => {
    const app = await setUp(Plain, () => undefined);
    let tries = 0;
    const work = () =>
      app.write('order').then(() => app.host.tx.query(++tries < 3 ? DEADLOCK : 'SELECT 1'));
    await expect(app.retryInside(work)).rejects.toMatchObject({ code: '40P01' });
    expect(tries).toBe(1);
    await app.retryOutside(() => app.retryInside(work));
    expect([tries, await db.orders()]).toEqual([3, ['order']]);
  });

  it('fails boot where the store would open transactions beside it', async () => {
    for (const store of [() => postgres(), (_, orm) => postgres(typeOrmTransactions(orm))]) {
      await expect(setUp(Atomic, store)).rejects.toThrow('clsTransactions(txHost)');
    }
    expect(await (await setUp(Atomic, () => postgres('pool'))).place('1', () => 1)).toBe(1);
  });
});
