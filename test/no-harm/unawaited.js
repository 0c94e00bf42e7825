// Callers that leave a promise of ours unobserved. An unhandled rejection would end this process.
import 'reflect-metadata';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as delay } from 'node:timers/promises';
import { Bulkhead, Timeout } from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { of } from 'rxjs';

class Feed {
  run(body) {
    return body();
  }

  slow() {
    return delay(200);
  }

  watch() {
    return of(1);
  }

  queued(result) {
    return result;
  }
}
const { prototype } = Feed;
const decorators = {
  run: Timeout(50),
  slow: Timeout('5s'),
  watch: Timeout('5s'),
  queued: Bulkhead({ maxConcurrent: 1, maxQueue: 1 }),
};
for (const [key, decorator] of Object.entries(decorators)) {
  const plain = Object.getOwnPropertyDescriptor(prototype, key);
  Object.defineProperty(prototype, key, decorator(prototype, key, plain));
}

const silent = createServer().listen(0, '127.0.0.1');
await once(silent, 'listening');
const feed = new Feed();
const client = createFetch({ baseUrl: `http://127.0.0.1:${silent.address().port}` });
const oneAfterTheOther = (start) => () =>
  feed.run(async () => {
    for (const pending of [start(), start()]) await pending;
  });

const callers = {
  siblings: oneAfterTheOther(() => feed.slow()),
  fetch: oneAfterTheOther(() => client('/')),
  pipe: () => feed.watch().pipe(),
  queued: () => feed.queued(delay(10)) && feed.queued(of(1)).pipe(),
};
for (const [name, caller] of Object.entries(callers)) {
  try {
    await caller();
  } catch (error) {
    console.log(`> ${name}: ${error.code ?? error.message}`);
  }
}
await delay(250);
silent.close().closeAllConnections();
console.log('> alive');
