// npm run soak -- [calls] [partitions]
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { ResilienceService } from 'nestjs-ballast';
import { seededRandom } from '../lab/random.js';
import { bootWith } from '../overhead/contenders.js';
import { printTable } from '../overhead/report.js';
import { workload } from './workload.js';

const [calls = 10_000_000, partitions = 1_000_000] = process.argv.slice(2).map(Number);
if (![calls, partitions].every((count) => Number.isInteger(count) && count >= 10)) {
  console.error('Usage: npm run soak -- [calls] [partitions], each a whole number from 10');
  process.exit(2);
}

const ROUNDS = 10;
const AT_ONCE = 200;
/** By then every bounded map is full, and the compiler has settled. */
const BASELINE_ROUND = 2;
const MAX_GROWTH_MB = 1;

const { Service, call } = workload(partitions, seededRandom(1));
const app = await bootWith(Service);
const service = app.get(Service);
const resilience = app.get(ResilienceService);
const events = {};
resilience.events$.subscribe(({ type }) => (events[type] = (events[type] ?? 0) + 1));

async function round() {
  let left = calls / ROUNDS;
  const lane = async () => {
    while (left-- > 0) await call(service).catch(() => undefined);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, lane));
  // Longer than any cooldown, or any wait for work that ignores its signal.
  await sleep(500);
  globalThis.gc();
  return process.memoryUsage().heapUsed / 2 ** 20;
}

const heap = [];
const startedAt = performance.now();
while (heap.length < ROUNDS) {
  heap.push(await round());
  process.stderr.write(`${heap.length} of ${ROUNDS}: ${heap.at(-1).toFixed(1)} MB\n`);
}

const whole = (count) => Math.round(count).toLocaleString('en');
printTable(
  ['Calls', 'Heap'],
  heap.map((mb, index) => [whole((calls / ROUNDS) * (index + 1)), `${mb.toFixed(1)} MB`]),
);
printTable(
  ['Event', 'Count'],
  Object.entries(events).map(([type, count]) => [type, whole(count)]),
);

const growth = heap.at(-1) - heap[BASELINE_ROUND - 1];
const held = resilience.snapshot().bulkheads.filter(({ active, queued }) => active + queued > 0);
const seconds = whole((performance.now() - startedAt) / 1000);
console.log(`In ${seconds} s the heap grew ${growth.toFixed(2)} MB. Slots held: ${held.length}.`);
if (growth > MAX_GROWTH_MB || held.length > 0) process.exitCode = 1;
await app.close();
