// npm run bench:streams: what one item of a stream costs, beside a bare generator.
import 'reflect-metadata';
import {
  Bulkhead,
  CircuitBreaker,
  Fallback,
  OutboundRateLimit,
  Retry,
  Timeout,
} from 'nestjs-ballast';

const ITEMS = 1_000_000;
const ROUNDS = 5;

function source(decorators) {
  class Source {
    async *items() {
      for (let n = 0; n < ITEMS; n++) yield n;
    }
  }
  const { prototype } = Source;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'items');
  Object.defineProperty(
    prototype,
    'items',
    Reflect.decorate(decorators, prototype, 'items', plain),
  );
  return new Source();
}

async function measure(instance) {
  const heap = () => (globalThis.gc(), process.memoryUsage().heapUsed);
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const startedAt = performance.now();
    for await (const n of instance.items()) if (n < 0) break;
    rounds.push(((performance.now() - startedAt) * 1e6) / ITEMS);
  }
  const sizes = [];
  for await (const n of instance.items()) if (n === 1000 || n === ITEMS - 1) sizes.push(heap());
  return {
    'ns an item': Math.round(rounds.sort((a, b) => a - b)[ROUNDS >> 1]),
    'heap growth, KB': Math.round((sizes[1] - sizes[0]) / 1000),
  };
}

const six = [
  Fallback({ value: 0 }),
  Retry(3),
  CircuitBreaker(),
  OutboundRateLimit({ limit: 100, interval: '1s' }),
  Bulkhead(10),
  Timeout({ attempt: '10s', idle: '10s' }),
];
console.table({
  bare: await measure(source([])),
  'one decorator': await measure(source([Retry(3)])),
  'six, with an idle timeout': await measure(source(six)),
  // Before Node 24, any use of AsyncLocalStorage slows every promise of the process.
  'bare, once an async context is in use': await measure(source([])),
});
