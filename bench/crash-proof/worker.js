// One instance of a payments service. Each run of its method leaves a line in the ledger.
import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { appendFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { Body, Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { currentCall, Idempotent, MemoryIdempotencyStore } from 'nestjs-ballast';
import { ResilienceModule, Retry } from 'nestjs-ballast';
import { currentTransaction, PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';

const { mode, url, ledger, leaseMs, index } = JSON.parse(process.argv[2]);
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

class Payments {
  async charge({ key, pauseMs, failsOnce }) {
    const { recovered, attempt } = currentCall();
    const effect = { key, id: randomUUID(), recovered };
    // The pauses give a crash room to land on either side of the effect.
    await delay(pauseMs);
    appendFileSync(ledger, `${JSON.stringify(effect)}\n`);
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
