// Many calls at once. Prints nanoseconds and bytes for each.
import { setImmediate } from 'node:timers/promises';
import { bootWith, CASES, decorate, decoratorsFor } from './contenders.js';
import { median } from './report.js';

const [mode, stack, countText] = process.argv.slice(2);
const count = Number(countText);
const bulkhead =
  mode === 'Queued' ? { maxConcurrent: 1, maxQueue: count } : { maxConcurrent: count };
const layers = stack === 'six' ? CASES.six : ['bulkhead', 'attempt'];

class Service {
  run(gate) {
    return gate;
  }
}
// As TypeScript records it.
Reflect.defineMetadata('design:returntype', Promise, Service.prototype, 'run');
decorate(Service, 'run', await decoratorsFor(layers, bulkhead, 100));
const service = (await bootWith(Service)).get(Service);

function heapUsed() {
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

async function burst(whilePending) {
  let open;
  const gate = new Promise((resolve) => (open = resolve));
  const calls = new Array(count);
  const startedAt = performance.now();
  for (let index = 0; index < count; index++) calls[index] = service.run(gate);
  await setImmediate();
  whilePending?.();
  open(1);
  for (const call of calls) if ((await call) !== 1) throw new Error('A call fell back');
  return ((performance.now() - startedAt) * 1e6) / count;
}

const times = [];
for (let round = 0; round < Math.max(4, 200_000 / count); round++) times.push(await burst());
const before = heapUsed();
let bytes;
await burst(() => (bytes = (heapUsed() - before) / count));
console.log(JSON.stringify({ ns: median(times.slice(1)), bytes }));
process.exit();
