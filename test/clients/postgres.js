import { EntitySchema, MikroORM } from '@mikro-orm/postgresql';
import { PrismaPg } from '@prisma/adapter-pg';
import prisma from '@prisma/client';
import { drizzle } from 'drizzle-orm/node-postgres';
import knex from 'knex';
import pg from 'pg';
import { DataTypes, Sequelize } from 'sequelize';
import typeorm from 'typeorm';
import { startLossyProxy } from '../support/servers/lossy-proxy.js';
import { startPostgres } from '../support/servers/postgres-server.js';
import { deadlock, MARK, networkFaults, TIMEOUT_MS } from './faults.js';

const ignore = () => undefined;

function pool({ url }, { timeout } = {}) {
  return new pg.Pool({ connectionString: url, query_timeout: timeout })
    .on('error', ignore)
    .on('connect', (client) => client.on('error', ignore));
}

const prismaClient = (address, options) =>
  new prisma.PrismaClient({ adapter: new PrismaPg(pool(address, options)) });

const Item = new EntitySchema({
  name: 'Item',
  tableName: 'items',
  properties: { id: { type: 'integer', primary: true }, note: { type: 'text' } },
});

const mikroOrm = ({ url }, { timeout } = {}) =>
  MikroORM.initSync({
    clientUrl: url,
    entities: [Item],
    ensureDatabase: false,
    driverOptions: { connection: { query_timeout: timeout } },
  }).em.fork();

const TypeOrmItem = new typeorm.EntitySchema({
  name: 'items',
  columns: { id: { type: Number, primary: true } },
});

const typeOrm = ({ url }, { timeout } = {}) =>
  new typeorm.DataSource({
    type: 'postgres',
    url,
    entities: [TypeOrmItem],
    extra: { query_timeout: timeout },
  }).initialize();

/** Each gives `query(sql)`, and `transaction(work)`, whose work is given a `query` of its own. */
const clients = {
  pg(address, options) {
    const db = pool(address, options);
    const transaction = async (work) => {
      const client = await db.connect();
      await client.query('begin');
      try {
        await work((sql) => client.query(sql));
      } catch (error) {
        await client.query('rollback');
        throw error;
      }
      await client.query('commit');
    };
    return { query: (sql) => db.query(sql), transaction };
  },
  Knex({ url }, { timeout } = {}) {
    const db = knex({ client: 'pg', connection: url, log: { warn: ignore, error: ignore } });
    return {
      query: (sql) => (timeout ? db.raw(sql).timeout(timeout) : db.raw(sql)),
      transaction: (work) => db.transaction((tx) => work((sql) => tx.raw(sql))),
    };
  },
  Prisma(address, options) {
    const db = prismaClient(address, options);
    return {
      query: (sql) => db.$executeRawUnsafe(sql),
      transaction: (work) =>
        db.$transaction((tx) => work((sql) => tx.$executeRawUnsafe(sql)), {
          timeout: 60_000,
          maxWait: 60_000,
        }),
    };
  },
  Drizzle(address, options) {
    const db = drizzle(pool(address, options));
    return {
      query: (sql) => db.execute(sql),
      transaction: (work) => db.transaction((tx) => work((sql) => tx.execute(sql))),
    };
  },
  async TypeORM(address, options) {
    const db = await typeOrm(address, options);
    return {
      query: (sql) => db.query(sql),
      transaction: (work) => db.transaction((tx) => work((sql) => tx.query(sql))),
    };
  },
  MikroORM(address, options) {
    const em = mikroOrm(address, options);
    return {
      query: (sql) => em.execute(sql),
      transaction: (work) => em.fork().transactional((tx) => work((sql) => tx.execute(sql))),
    };
  },
};

export async function scenes(onEnd) {
  const server = await startPostgres({ deadlock_timeout: 50, max_connections: 200 });
  onEnd(server.stop);
  await pool(server).query(`
    create table stock as select generate_series(1, 2) as id, 0 as n;
    create table items (id serial primary key, note text not null);
    insert into items values (0, 'taken')`);
  const insert = `insert into items (note) values ('${MARK}')`;

  const table = Object.entries(clients).map(([name, connect]) => {
    const run =
      (sql) =>
      async (address = server, options) =>
        (await connect(address, options)).query(sql);
    const faults = {
      ...networkFaults(server, run(insert)),
      'bad input': run(`insert into items values ('x', 'x')`),
      duplicate: run(`insert into items values (0, 'again')`),
      deadlock: async () => deadlock((await connect(server)).transaction),
      async 'lost commit'() {
        const proxy = await startLossyProxy(server);
        for (const text of ['commit', 'COMMIT']) void proxy.loseReply(text);
        await (await connect(proxy)).transaction((query) => query(insert));
      },
    };
    return [name, faults];
  });

  const items = () => prismaClient(server).item;
  const sequelize = new Sequelize(server.url, { logging: false });
  const Model = sequelize.define(
    'item',
    { note: { type: DataTypes.TEXT, allowNull: false } },
    { timestamps: false },
  );
  const modelFaults = networkFaults(server, (...to) =>
    prismaClient(...to).item.create({ data: { id: -Date.now() % 1e9, note: MARK } }),
  );
  const others = {
    'pg is given too few parameters': () => pool(server).query('select $1, $2', [1]),
    'Knex has no free connection': async () => {
      const db = knex({
        client: 'pg',
        connection: server.url,
        pool: { min: 0, max: 1 },
        acquireConnectionTimeout: TIMEOUT_MS,
        log: { warn: ignore },
      });
      await db.transaction(() => db.raw('select 1'));
    },
    "Prisma's model is refused": modelFaults.refused,
    "Prisma's model loses its answer": modelFaults['reset after'],
    "Prisma's model hangs": modelFaults.hang,
    'Prisma runs into a statement timeout': () =>
      clients.Prisma(server).transaction(async (query) => {
        await query('set local statement_timeout = 10');
        await query('select pg_sleep(20)');
      }),
    'Prisma finds nothing': () => items().findUniqueOrThrow({ where: { id: 1e9 } }),
    'Prisma is given a wrong type': () => items().create({ data: { id: 'x' } }),
    'TypeORM finds nothing': async () =>
      (await typeOrm(server)).manager.findOneByOrFail(TypeOrmItem, { id: 1e9 }),
    'MikroORM finds nothing': () => mikroOrm(server).findOneOrFail(Item, 1e9),
    'MikroORM is given too little': async () => {
      const em = mikroOrm(server);
      await em.persist(em.create(Item, { id: 1e9 })).flush();
    },
    'Sequelize finds nothing': () => Model.findByPk(1e9, { rejectOnEmpty: true }),
    'Sequelize is given too little': () => Model.create({}),
    'Sequelize meets a duplicate': () => Model.create({ id: 0, note: 'again' }),
  };
  return { ...Object.fromEntries(table), others };
}
