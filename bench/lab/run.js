import { existsSync } from 'node:fs';
import { constants } from 'node:os';
import { clearTimeout, setTimeout } from 'node:timers';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { watchLag } from './load.js';
import { markdown, warning, publish, readPage } from './report/page.js';
import { table } from './report/table.js';

const EXPERIMENTS = ['hang', 'storm', 'outage', 'overload', 'cpu', 'tail', 'backoff'];
const QUICK_SCALE = 0.2;
const TIME_LIMIT_MS = 420_000;
const USAGE = `Usage: npm run lab -- [experiment...] [--quick] [--docs <folder>]

  experiment  ${EXPERIMENTS.join(', ')}. Default: all
  --quick     a fifth of the length, to see that it runs; writes nothing without --docs
  --docs      the folder whose outage-lab.md gets the results. Default: docs`;

const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

function quit(message, code) {
  console.error(message);
  process.exit(code);
}

function readArguments() {
  const flag = { type: 'boolean' };
  const options = { quick: flag, help: { ...flag, short: 'h' }, docs: { type: 'string' } };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const unknown = positionals.find((name) => !EXPERIMENTS.includes(name));
  if (unknown !== undefined) throw new Error(`There is no experiment "${unknown}".`);
  return {
    help: values.help,
    names: positionals.length > 0 ? positionals : EXPERIMENTS,
    scale: values.quick ? QUICK_SCALE : 1,
    docs: values.docs ?? (values.quick ? undefined : inRepository('docs')),
  };
}

async function run(name, position, { scale, docs }) {
  const progress = (step) => console.log(`[${position}] ${name}: ${step}`);
  const limit = setTimeout(quit, TIME_LIMIT_MS, `${name} could not run: it never finished`, 1);
  try {
    // Better to learn now that the results would have nowhere to go.
    if (docs) await readPage(docs, name);
    progress('started');
    const { [name]: experiment } = await import(`./experiments/${name}.js`);
    const { result, lagMs } = await watchLag(() => experiment({ scale, progress }));
    console.log(`\n${await markdown(`${table(result)}\n\n${warning(lagMs)}`)}`);
    if (docs) await publish(docs, name, result, lagMs);
  } finally {
    clearTimeout(limit);
  }
}

let settings;
try {
  settings = readArguments();
} catch (error) {
  quit(`${error.message}\n\n${USAGE}`, 2);
}
if (settings.help) {
  console.log(USAGE);
  process.exit();
}
if (!existsSync(inRepository('dist/esm/index.js'))) quit('Build first: npm run build', 1);

// Exiting, unlike dying of the signal, runs the handler that stops the lab's processes.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => quit(`Stopped by ${signal}.`, 128 + constants.signals[signal]));
}

const { names, docs } = settings;
for (const [index, name] of names.entries()) {
  // What is left of a failed experiment's load would disturb the next one.
  await run(name, `${index + 1}/${names.length}`, settings).catch((error) =>
    quit(`${name} could not run: ${error.message}`, 1),
  );
}
console.log(`Done in ${Math.round(process.uptime())} s.${docs ? ` Results are in ${docs}.` : ''}`);
