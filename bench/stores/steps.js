// npm run bench:steps: a call with three steps, beside a DBOS workflow on the same PostgreSQL.
import { createRequire } from 'node:module';
import { currentCall } from 'nestjs-ballast';
import { PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import pg from 'pg';
import { startPostgres } from '../../test/support/servers/postgres-server.js';
import { bootPayments, perSecond } from './rates.js';
import { median, newKey, RESULT } from './workload.js';

// `npm run install:clients` installs it.
const { DBOS } = createRequire(new URL('../../test/clients/', import.meta.url))(
  '@dbos-inc/dbos-sdk',
);

const ROUNDS = 5;
const POOL_SIZE = 10;
let runs = 0;

async function checkOut(step) {
  for (const name of ['reserve', 'charge', 'ship'])
    await step(name, async () => ({ ...RESULT, run: ++runs }));
  return RESULT;
}

const server = await startPostgres({ fsync: 'on' });
const pool = new pg.Pool({ connectionString: server.url, max: POOL_SIZE });
const { app, payments } = await bootPayments(new PostgresIdempotencyStore(pool), () =>
  checkOut(currentCall().step),
);

const workflow = DBOS.registerWorkflow(() => checkOut((name, fn) => DBOS.runStep(fn, { name })), {
  name: 'checkout',
});
DBOS.setConfig({
  name: 'bench',
  systemDatabaseUrl: server.url,
  systemDatabasePoolSize: POOL_SIZE,
  runAdminServer: false,
  logLevel: 'error',
});
await DBOS.launch();

const contenders = {
  ballast: (key) => payments.charge(key),
  dbos: (key) => DBOS.withNextWorkflowID(key, workflow),
};

console.log('| Calls a second | Call | nestjs-ballast | DBOS | Ratio |\n|---|---|--:|--:|--:|');
for (const [atOnce, calls] of [
  [1, 300],
  [32, 1000],
]) {
  const rates = { first: { ballast: [], dbos: [] }, replay: { ballast: [], dbos: [] } };
  // Round 0 warms up.
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [name, call] of Object.entries(contenders)) {
      const keys = Array.from({ length: calls }, newKey);
      runs = 0;
      for (const kind of ['first', 'replay']) {
        const rate = await perSecond(keys, call, atOnce);
        if (round > 0) rates[kind][name].push(rate);
      }
      if (runs !== 3 * calls) throw new Error(`${name} ran ${runs} steps for ${calls} keys`);
    }
  }
  for (const [kind, { ballast, dbos }] of Object.entries(rates)) {
    const [ours, theirs] = [median(ballast), median(dbos)];
    const cells = [ours, theirs].map((rate) => Math.round(rate).toLocaleString('en-US'));
    console.log(
      `| ${atOnce} at once | ${kind} | ${cells.join(' | ')} | ${(ours / theirs).toFixed(1)} |`,
    );
  }
}

await Promise.all([DBOS.shutdown(), app.close()]);
await pool.end();
await server.stop();
