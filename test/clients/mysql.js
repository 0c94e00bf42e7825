import mariadb from 'mariadb';
import mysql from 'mysql2/promise';
import { startMariadb } from '../support/servers/mariadb-server.js';
import { freePort } from '../support/servers/server-process.js';
import { deadlock, MARK, networkFaults, TIMEOUT_MS } from './faults.js';

const home = ({ port }) => ({ host: '127.0.0.1', port, user: 'root', database: 'test' });

const clients = {
  async mysql2(address, { timeout, ...options } = {}) {
    const connection = await mysql.createConnection({ ...home(address), ...options });
    connection.on('error', () => undefined);
    return (sql) => connection.query({ sql, timeout });
  },
  async mariadb(address, { timeout } = {}) {
    const connection = await mariadb.createConnection({ ...home(address), socketTimeout: timeout });
    connection.on('error', () => undefined);
    return (sql) => connection.query(sql);
  },
};

export async function scenes(onEnd) {
  const server = await startMariadb();
  onEnd(server.stop);
  const admin = await clients.mysql2(server, { multipleStatements: true });
  await admin(`
    create table stock (id int primary key, n int); insert into stock values (1, 0), (2, 0);
    create table items (id int auto_increment primary key, note text); insert into items values (1, 'taken');
    create user crowded@localhost with max_user_connections 1; grant all on test.* to crowded@localhost`);
  const insert = `insert into items (note) values ('${MARK}')`;

  const table = Object.entries(clients).map(([name, connect]) => {
    const run =
      (sql) =>
      async (address = server, options) =>
        (await connect(address, options))(sql);
    const transaction = async (work) => {
      const query = await connect(server);
      await query('begin');
      await work(query);
      await query('commit');
    };
    const faults = {
      ...networkFaults(server, run(insert)),
      'bad input': run(`insert into items values ('x', 'x')`),
      duplicate: run(`insert into items values (1, 'again')`),
      deadlock: () => deadlock(transaction),
    };
    return [name, faults];
  });

  const others = {
    async 'mysql2 writes to a read-only session'() {
      const query = await clients.mysql2(server);
      await query('start transaction read only');
      await query(insert);
    },
    async 'mysql2 is over its user limit'() {
      for (let count = 0; count < 2; count++) await clients.mysql2(server, { user: 'crowded' });
    },
    'mysql2 has its query killed': async () =>
      (await clients.mysql2(server))('kill query connection_id()'),
    "mariadb's pool times out": async () =>
      mariadb
        .createPool({ ...home({ port: await freePort() }), acquireTimeout: TIMEOUT_MS })
        .on('error', () => undefined)
        .query(insert),
  };
  return { ...Object.fromEntries(table), others };
}
