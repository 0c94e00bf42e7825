import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { scopes } from '../../core/context.js';
import { HttpInbound } from './http-inbound.js';
import type { HttpRequest } from './request-payload.js';

interface Fastify {
  addHook(
    name: 'onRequest',
    hook: (request: HttpRequest, reply: { raw: ServerResponse }, done: () => void) => void,
  ): void;
}

/** Gives each request a scope. A global interceptor would cost every route a quarter of its speed. */
export function installHttp(adapter: AbstractHttpAdapter): void {
  if (adapter.getType() === 'fastify') {
    adapter.getInstance<Fastify>().addHook('onRequest', (request, reply, done) => {
      scopes.run(new HttpInbound(request, reply, reply.raw).scope, done);
    });
    return;
  }
  adapter.use((request: HttpRequest, response: ServerResponse, next: () => void) => {
    scopes.run(new HttpInbound(request, response, response).scope, next);
  });
}
