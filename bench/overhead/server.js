// A trivial route: without the module, in an empty async context, undecorated, or with six layers.
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout } from 'node:timers/promises';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CASES, decorate, decoratorsFor } from './contenders.js';

const [platform, mode] = process.argv.slice(2);
const hasModule = mode === 'undecorated' || mode === 'decorated';

class Routes {
  async trivial() {
    return { ok: true };
  }

  async other() {}
}
const layersIf = async (wanted) => (wanted ? decoratorsFor(CASES.six) : []);
decorate(Routes, 'trivial', [Get(), ...(await layersIf(mode === 'decorated'))]);
decorate(Routes, 'other', [Get('other'), ...(await layersIf(mode === 'undecorated'))]);
Controller()(Routes);

class App {}
const imports = hasModule ? [(await import('nestjs-ballast')).ResilienceModule.forRoot()] : [];
Module({ imports, controllers: [Routes] })(App);

const adapter =
  platform === 'fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(App, adapter, { logger: false });
if (mode === 'context') {
  const storage = new AsyncLocalStorage();
  const enter = (request, _response, next) => storage.run(request, next);
  if (platform === 'fastify') adapter.getInstance().addHook('onRequest', enter);
  else app.use(enter);
}
await app.listen(0, '127.0.0.1');
// After a few full collections, V8 keeps `process.nextTick` on a slower path. Any service gets
// there, and one that loads more code gets there sooner, so every server is brought there first.
for (let round = 0; round < 5; round++) {
  await setTimeout(20);
  for (let tick = 0; tick < 10; tick++) process.nextTick(() => {});
  await setTimeout(20);
  globalThis.gc();
}
process.on('disconnect', () => process.exit());
process.send(app.getHttpServer().address().port);
