// npm run crash-proof:consumers -- [rabbitmq] [bullmq] [--messages N] [--kills N] [--unguarded] [--json]
import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as delay } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { startPostgres } from '../../../test/support/servers/postgres-server.js';
import { Fleet } from '../fleet.js';
import { queues } from './queues.js';

const WORKERS = 2;
const OUTAGE_MS = 5000;
/** With no progress for this long, what is left counts as stuck. */
const PATIENCE_MS = 60_000;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    messages: { type: 'string', default: '10000' },
    kills: { type: 'string', default: '8' },
    // The control: without @Idempotent, the proof must fail.
    unguarded: { type: 'boolean', default: false },
    json: { type: 'boolean', default: false },
  },
});
const [messages, kills] = [Number(values.messages), Number(values.kills)];
const brokers = positionals.length ? positionals : Object.keys(queues);
if (!(messages >= 1 && kills >= 0) || brokers.some((name) => !queues[name])) {
  console.error(`Give whole numbers, and brokers among: ${Object.keys(queues).join(', ')}`);
  process.exit(2);
}
// Exit handlers end the servers and workers.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

async function startDependency() {
  const dependency = { isDown: false, refused: 0 };
  const server = createServer((_request, response) => {
    if (!dependency.isDown) return void response.end();
    dependency.refused++;
    response.destroy();
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return Object.assign(dependency, { url: `http://127.0.0.1:${server.address().port}` });
}

/** Every fifth payment is sent again at once, and every tenth once more at the end. */
function paymentsToSend() {
  const all = Array.from({ length: messages }, (_, n) => ({ key: `payment-${n}` }));
  return [
    ...all.flatMap((it, n) => (n % 5 ? [it] : [it, it])),
    ...all.filter((_, n) => n % 10 === 0),
  ];
}

/** Resolves when `read` gives `goal` or more, or has stood still for too long. */
async function progress(read, goal) {
  for (let last, since = Date.now(); Date.now() - since < PATIENCE_MS; await delay(50)) {
    const now = await read();
    if (now >= goal) return;
    if (now !== last) [last, since] = [now, Date.now()];
  }
}

async function prove(broker) {
  const [database, queue, dependency] = [
    await startPostgres({ fsync: 'on' }),
    await queues[broker](),
    await startDependency(),
  ];
  const pool = new pg.Pool({ connectionString: database.url });
  const count = async (sql) =>
    Number((await pool.query(`SELECT count(*) FROM (${sql}) it`)).rows[0].count);
  const paid = () => count('SELECT DISTINCT key FROM effects');
  const settings = {
    broker,
    brokerPort: queue.server.port,
    databaseUrl: database.url,
    dependencyUrl: dependency.url,
    isGuarded: !values.unguarded,
  };
  const fleet = new Fleet(WORKERS, settings, 'consumers/worker.js');
  try {
    // No unique constraint: nothing but the library keeps a second row out.
    await pool.query('CREATE TABLE effects (key text)');
    const payments = paymentsToSend();
    await queue.send(payments);
    await fleet.start();

    const faults = Array.from(
      { length: kills },
      (_, n) => () => fleet.kill(fleet.listening[n % WORKERS]),
    );
    faults.splice(kills >> 1, 0, () => queue.server.restart());
    faults.unshift(async () => {
      dependency.isDown = true;
      await delay(OUTAGE_MS);
      dependency.isDown = false;
    });
    // Faults come by progress, so a slow machine gets as many as a fast one.
    for (const [index, fault] of faults.entries()) {
      await progress(paid, (index * messages) / (faults.length + 1));
      await fault();
    }
    await progress(paid, messages);
    await progress(async () => -(await queue.counts()).open, 0);
    const shutdownMs = await fleet.shutDown();
    // A shutdown gives back what had only just arrived.
    if ((await queue.counts()).open > 0) {
      await fleet.start();
      await progress(async () => -(await queue.counts()).open, 0);
      await delay(2000);
      await fleet.shutDown();
    }

    const { open, dead } = await queue.counts();
    return {
      sent: payments.length,
      kills,
      callsInOutage: dependency.refused,
      lost: messages - (await paid()),
      doubled: await count('SELECT FROM effects GROUP BY key HAVING count(*) > 1'),
      stuck: open,
      deadLettered: dead,
      crashes: fleet.crashes.length,
      shutdownMs,
    };
  } finally {
    await Promise.all([fleet.stop(), pool.end(), queue.close()]);
    await Promise.all([queue.server.stop(), database.stop()]);
  }
}

const results = {};
for (const broker of brokers) {
  const { lost, doubled, stuck, crashes } = (results[broker] = await prove(broker));
  if (lost + doubled + stuck + crashes > 0) process.exitCode = 1;
}
if (values.json) console.log(JSON.stringify(results));
else console.table(results);
