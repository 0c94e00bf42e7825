// Usage: node bench/overhead/run.js [calls] [routes] [scale] [counts] [instructions]
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CONTENDERS } from './contenders.js';
import { micros, printTable, verdict } from './report.js';
import { measureRoutes } from './routes.js';

const ROW_MS = 6000;
const timesCockatiel = parseInt(process.versions.node) >= 24 ? 5 : 15;

const ROWS = {
  six: [
    'Six layers',
    `${timesCockatiel}× cockatiel`,
    (t) => t.cockatiel / t.ballast >= timesCockatiel,
  ],
  four: [
    'Fallback, breaker, bulkhead, timeout',
    '1.2× opossum',
    (t) => t.opossum / t.ballast >= 1.2,
  ],
  breaker: ['Breaker alone', '0.7× cockatiel', (t) => t.cockatiel / t.ballast >= 0.7],
  consecutive: ['Breaker alone, against one with no window'],
  open: [
    'Rejection by an open breaker',
    'both',
    (t) => t.ballast <= Math.min(t.cockatiel, t.opossum),
  ],
  retry: ['Retry alone', '0.4× cockatiel', (t) => t.cockatiel / t.ballast >= 0.4],
  signal: ['Six layers, signal read'],
  otel: ['Six layers, OpenTelemetry on'],
};

function runScript(name, args, flags = [], under = []) {
  const script = fileURLToPath(new URL(name, import.meta.url));
  const [program, ...rest] = [...under, process.execPath, ...flags, script, ...args];
  return JSON.parse(execFileSync(program, rest, { encoding: 'utf8' }));
}

/** The contenders take short turns, so that a busy moment of the machine hits them alike. */
async function race(name) {
  const entrants = Object.keys(CONTENDERS)
    .filter((it) => CONTENDERS[it].cases.includes(name))
    .map((it) => ({
      it,
      child: fork(new URL('calls.js', import.meta.url), [it, name]),
      times: [],
    }));
  await Promise.all(entrants.map(({ child }) => once(child, 'message')));
  for (const end = performance.now() + ROW_MS; performance.now() < end;) {
    for (const { child, times } of entrants) {
      child.send('time');
      times.push(...(await once(child, 'message')).slice(0, 1));
    }
  }
  for (const { child } of entrants) child.disconnect();
  // The fastest tenth, since other work on the machine only ever adds time.
  const fast = (times) => times.sort((a, b) => a - b)[Math.floor(times.length / 10)];
  return Object.fromEntries(entrants.map(({ it, times }) => [it, fast(times)]));
}

async function calls() {
  const rows = [];
  for (const [name, [title, target, isMet]] of Object.entries(ROWS)) {
    process.stderr.write(`${title}…\n`);
    const times = await race(name);
    const outcome = target ? `${target}: ${verdict(isMet(times))}` : '';
    rows.push([title, ...Object.keys(CONTENDERS).map((it) => micros(times[it])), outcome]);
  }
  printTable(['Time for each call', ...Object.keys(CONTENDERS), 'Target speed'], rows);
}

async function routes() {
  const rows = [];
  const percent = (value) => `${Math.floor(value * 100)}%`;
  const share = (value, target) => `${percent(value)} (${verdict(value >= target)})`;
  for (const platform of ['express', 'fastify']) {
    process.stderr.write(`Routes on ${platform}…\n`);
    const { bare, context, undecorated, decorated } = await measureRoutes(platform, 21);
    rows.push([
      platform,
      `${Math.round(bare)}/s`,
      percent(context),
      share(undecorated, 0.95),
      share(decorated, 0.88),
    ]);
  }
  printTable(
    [
      'Trivial route',
      'Without the module',
      'Async context alone',
      'Undecorated (target 95%)',
      'Six layers (target 88%)',
    ],
    rows,
  );
}

function scale() {
  const stacks = { two: 'bulkhead and timeout', six: 'six layers' };
  const cases = Object.keys(stacks).flatMap((stack) =>
    ['In flight', 'Queued'].map((mode) => [mode, stack]),
  );
  const rows = cases.map(([mode, stack]) => {
    const title = `${mode}, ${stacks[stack]}`;
    process.stderr.write(`${title}…\n`);
    const [few, many] = ['10000', '100000'].map((count) =>
      runScript('scale.js', [mode, stack, count], ['--expose-gc']),
    );
    const ratio = many.ns / few.ns;
    return [
      title,
      micros(few.ns),
      micros(many.ns),
      `${ratio.toFixed(2)} (${verdict(ratio <= 1.5)})`,
      `${Math.round(many.bytes)} B (${verdict(many.bytes <= 1536)})`,
    ];
  });
  printTable(
    ['Calls at once', '10,000', '100,000', 'Ratio (target 1.5)', 'Memory each (target 1.5 KB)'],
    rows,
  );
}

function counts() {
  const rows = ['six', 'four', 'breaker', 'retry'].map((name) => {
    process.stderr.write(`Counting ${name}…\n`);
    const [ours, floor] = ['ballast', 'floor'].map((it) =>
      runScript(
        'counts.js',
        [it, name],
        ['--expose-gc', '--min-semi-space-size=256', '--max-semi-space-size=256'],
      ),
    );
    return [
      ROWS[name][0],
      ...['bytes', 'promises', 'clockReads'].map((field) => `${ours[field]} (${floor[field]})`),
    ];
  });
  printTable(['For each call (and the floor)', 'Bytes allocated', 'Promises', 'Clock reads'], rows);
}

function instructions() {
  const folder = mkdtempSync(join(tmpdir(), 'callgrind-'));
  const count = (contender, name) => {
    process.stderr.write(`Instructions of ${contender}, ${name}…\n`);
    const outFile = join(folder, `${contender}-${name}`);
    const options = [
      '--instr-atstart=no',
      '--smc-check=all-non-file',
      `--callgrind-out-file=${outFile}`,
    ];
    const callgrind = ['valgrind', '--quiet', '--tool=callgrind', ...options];
    return runScript(
      'instructions.js',
      [contender, name, outFile],
      ['--single-threaded'],
      callgrind,
    );
  };
  try {
    const rows = ['six', 'four', 'breaker', 'retry'].map((name) => [
      ROWS[name][0],
      `${count('ballast', name)} (${count('floor', name)})`,
    ]);
    printTable(['For each call (and the floor)', 'Instructions'], rows);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const parts = { calls, routes, scale, counts, instructions };
// The last needs valgrind.
const wanted = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts).slice(0, -1);
const unknown = wanted.find((part) => !Object.hasOwn(parts, part));
if (unknown)
  throw new Error(
    `There is no part "${unknown}". The parts are: ${Object.keys(parts).join(', ')}.`,
  );
console.log(`Node ${process.versions.node}, ${cpus().length} × ${cpus()[0].model}`);
for (const part of wanted) await parts[part]();
