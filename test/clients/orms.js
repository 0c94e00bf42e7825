// Puts each ORM's adapter through the same scenes, on the built package, and prints what happened.
import 'reflect-metadata';
import { execFileSync } from 'node:child_process';
import { setTimeout as delay } from 'node:timers/promises';
import { EntitySchema, MikroORM, RequestContext } from '@mikro-orm/postgresql';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { PrismaPg } from '@prisma/adapter-pg';
import prisma from '@prisma/client';
import { drizzle } from 'drizzle-orm/node-postgres';
import { pgTable, serial, text } from 'drizzle-orm/pg-core';
import { CamelCasePlugin, Kysely, PostgresDialect, sql } from 'kysely';
import pg from 'pg';
import typeorm from 'typeorm';
import * as ballast from '../../dist/esm/index.js';
import * as postgres from '../../dist/esm/postgres/index.js';

const { afterCommit, currentCall, detach, Idempotent, Retry, Timeout } = ballast;
const [name, url, mode] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: url, max: 4 });
const warnings = [];
process.on('warning', ({ message }) => warnings.push(message));

class Order {}

/** Each gives `adapter(options)`, and ways to use the current transaction. */
const orms = {
  async TypeORM() {
    const columns = { id: { type: Number, primary: true, generated: true }, ref: { type: String } };
    const entity = new typeorm.EntitySchema({ name: 'orders', columns });
    const source = new typeorm.DataSource({ type: 'postgres', url, entities: [entity] });
    await source.initialize();
    return {
      adapter: (options) => postgres.typeOrmTransactions(source, options),
      insert: (tx, ref) => tx.save(entity, { ref }),
      query: (tx, statement) => tx.query(statement),
    };
  },
  Prisma() {
    const client = new prisma.PrismaClient({ adapter: new PrismaPg({ connectionString: url }) });
    return {
      adapter: (options) => postgres.prismaTransactions(client, options),
      insert: (tx, ref) => tx.order.create({ data: { ref } }),
      query: (tx, statement) => tx.$executeRawUnsafe(statement),
    };
  },
  Drizzle() {
    const orders = pgTable('orders', { id: serial(), ref: text() });
    const db = drizzle(pool);
    return {
      adapter: (options) => postgres.drizzleTransactions(db, options),
      insert: async (tx, ref) => (await tx.insert(orders).values({ ref }).returning())[0],
      query: (tx, statement) => tx.execute(statement),
    };
  },
  Kysely() {
    const db = new Kysely({
      dialect: new PostgresDialect({ pool }),
      plugins: [new CamelCasePlugin()],
    });
    return {
      adapter: (options) => postgres.kyselyTransactions(db, options),
      insert: (tx, ref) =>
        tx.insertInto('orders').values({ ref }).returningAll().executeTakeFirst(),
      query: (tx, statement) => sql.raw(statement).execute(tx),
    };
  },
  async MikroORM() {
    const properties = { id: { type: 'integer', primary: true }, ref: { type: 'text' } };
    const entities = [new EntitySchema({ class: Order, tableName: 'orders', properties })];
    const { em } = await MikroORM.init({ clientUrl: url, entities });
    return {
      adapter: (options) => postgres.mikroOrmTransactions(em, options),
      // Through the manager that Nest would inject, and with no flush.
      insert: async (_, ref) => em.create(Order, { ref }),
      query: (tx, statement) => tx.execute(statement),
      isInside: () => em.isInTransaction(),
      // Entities are shared with the caller, and changed in memory.
      entities: () =>
        RequestContext.create(em, async () => {
          await pool.query(`INSERT INTO orders (ref) VALUES ('loaded')`);
          const order = await em.findOneOrFail(Order, { ref: 'loaded' });
          await orders.retried('entities', async () => {
            order.ref += ' changed';
            await problem(
              orders.inner('undo', () => ((order.ref += ' undone'), em.flush().then(refused))),
            );
            const unfinished = em.create(Order, {});
            unfinished.ref = await orders.plain(
              'charge',
              () => `charged in ${currentCall().attempt}`,
            );
            await em.flush();
            if (currentCall().attempt < 2) await refused();
          });
        }),
    };
  },
};

const terms = { key: (id) => id, fingerprint: false, transactional: true, types: [Order] };
const decorators = {
  run: [Idempotent(terms)],
  plain: [Idempotent({ ...terms, transactional: false })],
  inner: [Idempotent(terms)],
  retried: [Idempotent(terms), Retry({ attempts: 3, backoff: () => 0 })],
  timed: [Idempotent({ ...terms, lease: '1s' }), Timeout(400)],
  long: [Idempotent({ ...terms, lease: '1s' }), Timeout('60s')],
};
class Orders {}
for (const [method, list] of Object.entries(decorators)) {
  const plain = { value: async (_id, work) => work(), configurable: true, writable: true };
  Object.defineProperty(Orders.prototype, method, plain);
  Object.defineProperty(
    Orders.prototype,
    method,
    Reflect.decorate(list, Orders.prototype, method, plain),
  );
}

async function start(transaction, storePool = pool) {
  const store = new postgres.PostgresIdempotencyStore(storePool, { transaction });
  const resilience = ballast.ResilienceModule.forRoot({
    idempotency: { store, storeTimeout: '20s' },
  });
  class App {}
  Module({ imports: [resilience], providers: [Orders] })(App);
  const settings = { logger: false, abortOnError: false };
  return (await NestFactory.createApplicationContext(App, settings)).get(Orders);
}

const orm = await orms[name]();
const adapter = orm.adapter();
const orders = await start(adapter);
const insert = (ref) => orm.insert(adapter.current(), ref);
const query = (statement) => orm.query(adapter.current(), statement).then(() => 0);
const refused = () => Promise.reject(Object.assign(new Error('refused'), { code: 'ECONNREFUSED' }));
const problem = (call) =>
  call.then(
    () => 'no error',
    (error) => error.code ?? error.message,
  );
const shown = (order) => JSON.stringify([order, prisma.Prisma.Decimal.isDecimal(order.amount)]);
const count = async (from) => (await pool.query(`SELECT FROM ${from}`)).rowCount;

const scenes = {
  async 'a replay in another process'() {
    const first = await orders.run('replay', () => insert("it's $1 or ?"));
    const again = execFileSync(process.execPath, [process.argv[1], name, url, 'replay']);
    return [typeof first.id, String(again) === shown(first)];
  },
  async 'two deadlocks'() {
    let mails = 0;
    await orders.retried('deadlock', async () => {
      await insert('order');
      afterCommit(() => mails++);
      if (currentCall().attempt < 3) await query('DO $$ BEGIN RAISE deadlock_detected; END $$');
    });
    return mails;
  },
  async 'nested calls'() {
    const both = () => insert('outer').then(() => orders.inner('kept', () => insert('inner')));
    await problem(orders.run('nested', () => both().then(refused)));
    return orders.run('nested', async () => {
      await both();
      return problem(orders.inner('undone', () => insert('undone').then(refused)));
    });
  },
  detach: () =>
    problem(
      orders.run('detach', async () => {
        await detach(() => orders.inner('audit', () => insert('audit')));
        if (detach(() => orm.isInside?.())) throw new Error('it is still inside');
        return refused();
      }),
    ),
  async steps() {
    let charges = 0;
    const work = async () => {
      const { step, attempt } = currentCall();
      await step('save', () => insert('step'));
      await step('charge', () => charges++);
      return attempt < 3 ? refused() : charges;
    };
    return orders.retried('steps', work);
  },
  ...(orm.entities && { entities: () => orm.entities().then(() => 'saved') }),
  async 'a timeout'() {
    const code = await problem(orders.timed('sleep', () => query('SELECT pg_sleep(600)')));
    while ((await count(`pg_stat_activity WHERE wait_event = 'PgSleep'`)) > 0) await delay(20);
    return code;
  },
  'a hung method, whose connection the server ends': () =>
    problem(
      orders.timed('hung', () =>
        insert('hung')
          .then(() => query('SELECT 1'))
          .then(() => delay(2000)),
      ),
    ).then((code) => delay(2000, code)),
  async 'six seconds at repeatable read'() {
    const strict = await start(orm.adapter({ isolation: 'repeatable read' }));
    return strict.long('long', async () => {
      await insert('long');
      await query('SELECT pg_sleep(3)');
      await delay(3000);
      await strict.inner('late', () => insert('late'));
      return 'committed';
    });
  },
  'another database': () =>
    problem(start(adapter, new pg.Pool({ connectionString: url.replace(/\w+$/, 'template1') }))),
};

let output;
if (mode === 'replay') {
  output = shown(await orders.run('replay', refused));
} else {
  const results = {};
  for (const [scene, play] of Object.entries(scenes)) {
    await pool.query('DELETE FROM orders');
    const result = await play().catch((error) => error.stack);
    const { rows } = await pool.query('SELECT ref FROM orders ORDER BY ref');
    results[scene] = [result, ...rows.map(({ ref }) => ref)];
  }
  output = JSON.stringify({ ...results, warnings });
}
process.stdout.write(output, () => process.exit());
