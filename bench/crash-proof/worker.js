// One instance of a payments service. Each run of its method leaves a line in the ledger.
import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { Body, Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';

const { mode, url, ledger, leaseMs, index, beside } = JSON.parse(process.argv[2]);
// As in a rolling deploy, every second worker may run another build.
const load = (entry) =>
  import(beside && index % 2 ? `${beside}/esm${entry}/index.js` : `nestjs-ballast${entry}`);
const { currentCall, Idempotent, MemoryIdempotencyStore, ResilienceModule, Retry } = await load('');
const { currentTransaction, PostgresIdempotencyStore } = await load('/postgres');
const { RedisIdempotencyStore } = await load('/redis');
const { onUnknown, transactional = false } = mode;
const ignore = () => undefined;
process.on('disconnect', () => process.exit());

const stores = {
  memory: () => new MemoryIdempotencyStore(),
  async postgres() {
    const { default: pg } = await import('pg');
    return new PostgresIdempotencyStore(new pg.Pool({ connectionString: url }));
  },
  async redis() {
    if (index % 2 === 0) {
      const { Redis } = await import('ioredis');
      return new RedisIdempotencyStore(new Redis(url).on('error', ignore));
    }
    const { createClient } = await import('redis');
    return new RedisIdempotencyStore(await createClient({ url }).on('error', ignore).connect());
  },
};

const note = (line) => appendFileSync(ledger, `${JSON.stringify(line)}\n`);

async function takeSteps(key, pauseMs) {
  for (const step of ['reserve', 'charge', 'ship']) {
    const id = await currentCall().step(step, async () => {
      note({ key, step, recovered: currentCall().recovered });
      await delay(pauseMs / 4);
      return randomUUID();
    });
    note({ key, step, id, finished: true });
    // Most kills and freezes land here, between two steps.
    await delay(pauseMs);
  }
}

class Payments {
  async charge({ key, pauseMs, failsOnce }) {
    const { recovered, attempt } = currentCall();
    const effect = { key, id: randomUUID(), recovered };
    // The pauses give a crash room to land on either side of the effect.
    await delay(pauseMs);
    if (mode.steps) await takeSteps(key, pauseMs);
    note(effect);
    if (transactional) {
      await currentTransaction().query('INSERT INTO effects VALUES ($1, $2)', [key, effect.id]);
      if (failsOnce && attempt === 1) throw new Error('Failed after its write');
    }
    await delay(pauseMs);
    return { id: effect.id };
  }
}

const { prototype } = Payments;
const decorators = [
  Post('charges'),
  Idempotent({ lease: leaseMs, onUnknown, transactional }),
  ...(transactional ? [Retry({ attempts: 3, backoff: { delay: 20 } })] : []),
];
const plain = Object.getOwnPropertyDescriptor(prototype, 'charge');
Body()(prototype, 'charge', 0);
Object.defineProperty(
  prototype,
  'charge',
  Reflect.decorate(decorators, prototype, 'charge', plain),
);
Controller()(Payments);

class WorkerModule {}
const resilience = ResilienceModule.forRoot({ idempotency: { store: await stores[mode.store]() } });
Module({ imports: [resilience], controllers: [Payments] })(WorkerModule);

const settings = { logger: false, abortOnError: false };
const app = await NestFactory.create(WorkerModule, new FastifyAdapter(), settings);
await app.listen(0, '127.0.0.1');
process.send(app.getHttpServer().address().port);
