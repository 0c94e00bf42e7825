// Runs under callgrind, which it tells when to count. Prints the instructions for each call.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { CONTENDERS } from './contenders.js';

const [contender, name, outFile] = process.argv.slice(2);
const BATCH = 5000;
const COUNTED_BATCHES = 8;
const call = await CONTENDERS[contender].create(name);

async function runBatch() {
  for (let value = 0; value < BATCH; value++) await call(value);
}

async function run(batches) {
  for (let batch = 0; batch < batches; batch++) await runBatch();
}

const tellCallgrind = (command) =>
  execFileSync('callgrind_control', [command, String(process.pid)], { stdio: 'ignore' });

await run(12);
tellCallgrind('--instr=on');
await run(COUNTED_BATCHES);
tellCallgrind('--dump');
const [, total] = /^totals: (\d+)/m.exec(readFileSync(`${outFile}.1`, 'utf8'));
console.log(Math.round(total / (COUNTED_BATCHES * BATCH)));
process.exit();
