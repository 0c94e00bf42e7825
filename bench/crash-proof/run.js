// npm run crash-proof -- [mode…] [--keys N] [--faults N] [--workers N] [--seed N] [--json]
//   [--beside <the dist folder of another build, inside this project>]
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { MODES, prove } from './proof.js';

const LEAST = { keys: 1, faults: 0, workers: 2, seed: 0 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    keys: { type: 'string', default: '10000' },
    faults: { type: 'string', default: '32' },
    workers: { type: 'string', default: '3' },
    seed: { type: 'string', default: '1' },
    beside: { type: 'string' },
    json: { type: 'boolean', default: false },
  },
});

function refuse(problem) {
  console.error(problem);
  process.exit(2);
}

const size = { beside: values.beside && resolve(values.beside) };
for (const [option, least] of Object.entries(LEAST)) {
  size[option] = Number(values[option]);
  if (!Number.isInteger(size[option]) || size[option] < least) {
    refuse(`--${option} must be a whole number, ${least} or more`);
  }
}
const known = Object.keys(MODES);
const names = positionals.length ? positionals : known.filter((name) => name !== 'memory');
if (names.some((name) => !known.includes(name))) refuse(`The modes are: ${known.join(', ')}`);

// Exit handlers end the servers and workers, frozen ones too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

const results = {};
for (const name of names) {
  const startedAt = Date.now();
  const result = (results[name] = await prove(MODES[name], size));
  result.seconds = Math.round((Date.now() - startedAt) / 1000);
  if (result.violations.length) process.exitCode = 1;
  if (values.json) continue;
  console.log(`${name}: ${result.violations.length} violations`);
  for (const violation of result.violations.slice(0, 10)) console.log(`  ${violation}`);
}

if (values.json) {
  console.log(JSON.stringify(results));
} else {
  const rows = {};
  for (const [name, result] of Object.entries(results)) {
    for (const [figure, value] of Object.entries(result)) {
      (rows[figure] ??= {})[name] = Array.isArray(value) ? value.length : value;
    }
  }
  console.table(rows);
}
