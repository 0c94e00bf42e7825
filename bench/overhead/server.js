// A trivial route: without the module, beside a decorated one, or with all six layers.
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CASES, decorate, decoratorsFor } from './contenders.js';

const [platform, mode] = process.argv.slice(2);

class Routes {
  async trivial() {
    return { ok: true };
  }
}
const ours = mode === 'decorated' ? await decoratorsFor(CASES.six) : [];
decorate(Routes, 'trivial', [Get(), ...ours]);
Controller()(Routes);

class App {}
const imports =
  mode === 'bare' ? [] : [(await import('nestjs-ballast')).ResilienceModule.forRoot()];
Module({ imports, controllers: [Routes] })(App);

const adapter =
  platform === 'fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(App, adapter, { logger: false });
await app.listen(0, '127.0.0.1');
process.on('disconnect', () => process.exit());
process.send(app.getHttpServer().address().port);
