import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { scopes } from '../../core/context.js';
import { INBOUND } from '../../core/inbound.js';
import type { SendOn } from './fastify-outbound.js';
import { HttpInbound } from './http-inbound.js';
import type { HttpRequest } from './request-payload.js';

interface Fastify {
  addHook(
    name: 'onRequest',
    hook: (request: HttpRequest, reply: { raw: ServerResponse }, done: () => void) => void,
  ): void;
  addHook(
    name: 'onSend',
    hook: (request: HttpRequest, reply: unknown, payload: unknown, done: SendOn) => void,
  ): void;
}

/** Gives each request a scope. A global interceptor would cost every route a quarter of its speed. */
export function installHttp(adapter: AbstractHttpAdapter): void {
  if (adapter.getType() === 'fastify') {
    const fastify = adapter.getInstance<Fastify>();
    fastify.addHook('onRequest', (request, reply, done) => {
      scopes.run(new HttpInbound(request, reply, reply.raw, adapter).scope, done);
    });
    fastify.addHook('onSend', (request, _reply, payload, done) => {
      const inbound = request[INBOUND];
      if (inbound instanceof HttpInbound) inbound.onSend(payload, done);
      else done();
    });
    return;
  }
  adapter.use((request: HttpRequest, response: ServerResponse, next: () => void) => {
    scopes.run(new HttpInbound(request, response, response, adapter).scope, next);
  });
}
