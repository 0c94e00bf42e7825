import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { startLossyProxy } from '../../test/support/servers/lossy-proxy.js';
import { startPostgres } from '../../test/support/servers/postgres-server.js';
import { DURABLE, startRedis } from '../../test/support/servers/redis-server.js';
import { sendUntilAnswered } from './caller.js';
import { faultDealer } from './faults.js';
import { Fleet } from './fleet.js';
import { judge, judgeSteps } from './verdict.js';

export const MODES = {
  'postgres-transactional': { store: 'postgres', onUnknown: 'rerun', transactional: true },
  'postgres-rerun': { store: 'postgres', onUnknown: 'rerun' },
  'postgres-refuse': { store: 'postgres', onUnknown: 'refuse' },
  'redis-rerun': { store: 'redis', onUnknown: 'rerun' },
  'redis-refuse': { store: 'redis', onUnknown: 'refuse' },
  'postgres-steps': { store: 'postgres', onUnknown: 'rerun', steps: true },
  'redis-steps': { store: 'redis', onUnknown: 'rerun', steps: true },
  // The control. Workers that share no store must fail the proof.
  memory: { store: 'memory', onUnknown: 'rerun' },
};

const COPIES = 5;
const KEYS_AT_ONCE = 48;
const LEASE_MS = 1000;

const servers = {
  redis: () => startRedis(DURABLE),
  postgres: () => startPostgres({ fsync: 'on' }),
};

function seededRandom(seed) {
  let state = seed;
  const next = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  next();
  return next;
}

async function query({ url }, sql) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}

function readRuns(ledger) {
  const lines = readFileSync(ledger, 'utf8').split('\n');
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

/** Faults come by progress, not by the clock, so a slow machine gets as many as a fast one. */
async function sendAll({ fleet, dealer, keys, faults, seed, counts }) {
  const random = seededRandom(seed + 1);
  const callerRandom = seededRandom(seed + 2);
  const unanswered = new Set();
  const calls = [];
  for (let n = 0, dealt = 0; n < keys && !fleet.crashes.length; n++) {
    if (unanswered.size >= KEYS_AT_ONCE) await Promise.race(unanswered);
    if (dealt < faults && n >= ((dealt + 1) * keys) / (faults + 1)) {
      dealt++;
      await dealer.deal();
    }
    const key = `payment-${n}`;
    const payment = { key, pauseMs: Math.ceil(random() * 20), failsOnce: random() < 0.02 };
    const copies = Array.from({ length: COPIES }, () =>
      sendUntilAnswered(fleet, payment, callerRandom, counts),
    );
    const first = Promise.race(copies).then(() => unanswered.delete(first));
    unanswered.add(first);
    calls.push(Promise.all(copies).then((answers) => [key, answers]));
  }
  return new Map(await Promise.all(calls));
}

/** The seed fixes the payments and the order of faults. The scheduler decides what each one hits. */
export async function prove(mode, { keys, faults, workers, seed, beside }) {
  const folder = mkdtempSync(join(tmpdir(), 'ballast-ledger-'));
  const ledger = join(folder, 'ledger.jsonl');
  const server = await servers[mode.store]?.();
  const proxy = server && (await startLossyProxy(server));
  const fleet = new Fleet(workers, { mode, url: proxy?.url, ledger, leaseMs: LEASE_MS, beside });
  const counts = { requests: 0, unanswered: 0 };
  const random = seededRandom(seed);
  const dealer = faultDealer({ fleet, server, proxy, mode, leaseMs: LEASE_MS, random, counts });
  try {
    // No unique constraint: nothing but the library keeps a second row out.
    if (mode.transactional) await query(server, 'CREATE TABLE effects (key text, id text)');
    await fleet.start();
    const answers = await sendAll({
      fleet,
      dealer,
      keys,
      faults: server ? faults : 0,
      seed,
      counts,
    });
    await dealer.finished();
    await fleet.stop();

    const lines = readRuns(ledger);
    const runs = lines.filter(({ step }) => !step);
    const effects = mode.transactional ? await query(server, 'SELECT * FROM effects') : runs;
    const verdict = judge(mode, effects, answers);
    const steps = mode.steps && judgeSteps(lines.filter(({ step }) => step));
    return {
      keys: answers.size,
      ...counts,
      lostReplies: proxy?.counts.lostReplies,
      runs: runs.length,
      recoveredRuns: runs.filter(({ recovered }) => recovered).length,
      ...verdict,
      ...steps,
      violations: [...fleet.crashes, ...verdict.violations, ...(steps?.violations ?? [])],
    };
  } finally {
    await fleet.stop();
    await proxy?.stop();
    await server?.stop();
    rmSync(folder, { recursive: true, force: true });
  }
}
