// One contender in one case. For each message, it times a batch and sends the nanoseconds for each call.
import { setImmediate } from 'node:timers/promises';
import { CONTENDERS } from './contenders.js';

const [contender, name] = process.argv.slice(2);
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

for (let batch = 0; batch < 20; batch++) await timeBatch();
process.on('message', async () => process.send(await timeBatch()));
process.on('disconnect', () => process.exit());
process.send('ready');
