// A Nest app that is the same for every contender, but for how it calls its dependency.
import { serve, settings } from './child.js';
import 'reflect-metadata';
import http from 'node:http';
import { Controller, Get, Inject, Module, Res, ServiceUnavailableException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { get } from '../get.js';

const { contender, limits, dependency } = settings;
const { protect } = await import(`./${contender}.contender.js`);
const agent = new http.Agent({ keepAlive: true });
const callDependency = (signal) => get(dependency, { agent, signal });
const { Client, imports = [], inspect } = protect(callDependency, limits);

class Routes {
  constructor(client) {
    this.client = client;
  }

  async dependent(reply) {
    try {
      await this.client.call(reply.raw);
      return 'ok';
    } catch (cause) {
      throw new ServiceUnavailableException('The dependency failed', { cause });
    }
  }

  unrelated() {
    return 'ok';
  }
}

const { prototype } = Routes;
const route = (path, key) =>
  Get(path)(prototype, key, Object.getOwnPropertyDescriptor(prototype, key));
route('/', 'dependent');
route('/unrelated', 'unrelated');
Res({ passthrough: true })(prototype, 'dependent', 0);
Inject(Client)(Routes, undefined, 0);
Controller()(Routes);

class AppModule {}
Module({ imports, controllers: [Routes], providers: [Client] })(AppModule);

const app = await NestFactory.create(AppModule, new FastifyAdapter(), {
  logger: false,
  abortOnError: false,
});
await app.listen(0, '127.0.0.1');
serve(app.getHttpServer(), inspect?.(app));
