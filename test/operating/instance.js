// One instance of a service that takes payments, as a deployment would run it.
import 'reflect-metadata';
import { setTimeout as delay } from 'node:timers/promises';
import { Body, Controller, Get, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { Bulkhead, Idempotent, ResilienceModule, Timeout } from 'nestjs-ballast';
import { ResilienceHealthModule } from 'nestjs-ballast/health';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';

const { platform, redisPort, health, hooks } = JSON.parse(process.argv[2]);
const redis = new Redis(redisPort, '127.0.0.1');

class Payments {
  async charge({ id }) {
    await delay(150);
    await redis.hincrby('charges', id, 1);
    return { id, chargedBy: process.pid };
  }

  async hang() {
    process.send('hanging');
    await new Promise(() => undefined);
  }
}

function decorate(method, ...decorators) {
  const { prototype } = Payments;
  const descriptor = Object.getOwnPropertyDescriptor(prototype, method);
  Object.defineProperty(
    prototype,
    method,
    Reflect.decorate(decorators, prototype, method, descriptor),
  );
}
Body()(Payments.prototype, 'charge', 0);
decorate(
  'charge',
  Post('charge'),
  Idempotent(),
  Bulkhead({ maxConcurrent: 4, maxQueue: 100 }),
  Timeout('20s'),
);
decorate('hang', Get('hang'));
Controller()(Payments);

class AppModule {
  onModuleDestroy() {
    redis.disconnect();
  }
}
Module({
  imports: [
    ResilienceModule.forRoot({
      idempotency: { store: new RedisIdempotencyStore(redis), storeTimeout: '10s' },
    }),
    ResilienceHealthModule.forRoot(health),
  ],
  controllers: [Payments],
})(AppModule);

const adapter =
  platform === 'fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(AppModule, adapter, { logger: ['error'] });
if (hooks) app.enableShutdownHooks();
await app.listen(0, '127.0.0.1');
process.send(await app.getUrl());
