// A Nest app whose routes use the processor: at once, or after a query.
import { serve, settings } from './child.js';
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Priority, ResilienceModule } from 'nestjs-ballast';

const { contender, platform, workMs, queryMs } = settings;

function block(ms) {
  for (const end = performance.now() + ms; performance.now() < end;);
}

class Routes {
  async normal() {
    if (queryMs) await sleep(queryMs);
    block(workMs);
    return 'ok';
  }

  critical() {
    return this.normal();
  }

  health() {
    return 'ok';
  }
}

const { prototype } = Routes;
for (const [key, ...decorators] of [['normal'], ['critical', Priority('critical')], ['health']]) {
  const plain = Object.getOwnPropertyDescriptor(prototype, key);
  Object.defineProperty(
    prototype,
    key,
    Reflect.decorate([Get(key), ...decorators], prototype, key, plain),
  );
}
Controller()(Routes);

class AppModule {}
const imports = [ResilienceModule.forRoot({ overload: contender === 'ballast' })];
Module({ imports, controllers: [Routes] })(AppModule);

const adapter =
  platform === 'Fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(AppModule, adapter, { logger: false, abortOnError: false });
if (contender === 'under-pressure') {
  const { default: underPressure } = await import('@fastify/under-pressure');
  await app.register(underPressure, {
    maxEventLoopDelay: 100,
    maxEventLoopUtilization: 0.98,
    sampleInterval: 100,
  });
}
await app.listen(0, '127.0.0.1');
serve(app.getHttpServer(), ({ pauseMs = 0 }) => (block(pauseMs), {}));
