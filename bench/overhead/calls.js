// One contender in one case. Prints nanoseconds for each awaited call.
import { setImmediate } from 'node:timers/promises';
import { CONTENDERS } from './contenders.js';

const [contender, name, measureMs = '500'] = process.argv.slice(2);
const BATCH = 5000;
const call = await CONTENDERS[contender].create(name);

async function timeBatch() {
  let answered = 0;
  const startedAt = performance.now();
  for (let value = 0; value < BATCH; value++) {
    try {
      if ((await call(value)) === value) answered++;
    } catch {
      // Counted by its absence.
    }
  }
  // Whatever a contender left for the event loop is part of its cost.
  await setImmediate();
  if (answered !== (name === 'open' ? 0 : BATCH)) throw new Error(`${answered} calls answered`);
  return ((performance.now() - startedAt) * 1e6) / BATCH;
}

async function timeFor(ms) {
  const batches = [];
  for (const end = performance.now() + ms; performance.now() < end;)
    batches.push(await timeBatch());
  // The fastest tenth, since other work on the machine only ever adds time.
  return batches.sort((a, b) => a - b)[Math.floor(batches.length / 10)];
}

await timeFor(300);
console.log(await timeFor(Number(measureMs)));
process.exit();
