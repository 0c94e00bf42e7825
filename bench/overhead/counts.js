// What one call allocates and does, which does not move with the machine's load.
import { promiseHooks } from 'node:v8';
import { CONTENDERS } from './contenders.js';

const [contender, name] = process.argv.slice(2);
const CALLS = 20_000;
const call = await CONTENDERS[contender].create(name);

async function run(count) {
  for (let value = 0; value < count; value++) await call(value);
}

await run(10 * CALLS);

// The young generation is large enough for no collection to come between.
globalThis.gc();
const before = process.memoryUsage().heapUsed;
await run(CALLS);
const bytes = Math.round((process.memoryUsage().heapUsed - before) / CALLS);

const seen = { promises: 0, clockReads: 0 };
const now = performance.now.bind(performance);
performance.now = () => (seen.clockReads++, now());
promiseHooks.onInit(() => seen.promises++);
await run(CALLS);
const each = (count) => Math.round(count / CALLS);
// The loop's own `await` makes one.
console.log(
  JSON.stringify({ bytes, promises: each(seen.promises) - 1, clockReads: each(seen.clockReads) }),
);
process.exit();
