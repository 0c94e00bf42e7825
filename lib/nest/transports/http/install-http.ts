import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { INBOUND } from '../../../context/inbound.js';
import type { ApplicationServices } from '../../../context/services.js';
import { scopes } from '../../../core/scope.js';
import type { AnyFunction } from '../../../util/objects.js';
import { unwrapInBaseFilter } from '../../internals/base-filter.js';
import { wrapRouteHandlers } from '../../internals/route-handlers.js';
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

/**
 * Middleware that goes on from a pool's callback has the async context of whoever opened the
 * connection. Each route is given its own back, or it would run as that caller.
 */
function resuming(handler: AnyFunction): AnyFunction {
  function resumed(this: unknown, request: HttpRequest, reply: unknown, next: unknown): unknown {
    const inbound = request[INBOUND];
    if (!(inbound instanceof HttpInbound) || scopes.getStore() === inbound.scope)
      return handler.call(this, request, reply, next);
    return inbound.resume(() => handler.call(this, request, reply, next));
  }
  // Fastify's adapter reads a route's options from its handler's metadata.
  return Object.setPrototypeOf(resumed, handler) as AnyFunction;
}

/** Gives each request a scope. A global interceptor would cost every route a quarter of its speed. */
export function installHttp(
  adapter: AbstractHttpAdapter,
  services: ApplicationServices,
  capturesResponses: boolean,
): void {
  wrapRouteHandlers(adapter, resuming);
  unwrapInBaseFilter();
  if (adapter.getType() === 'fastify') {
    const fastify = adapter.getInstance<Fastify>();
    fastify.addHook('onRequest', (request, reply, done) => {
      scopes.run(new HttpInbound(request, reply, reply.raw, adapter, services).scope, done);
    });
    if (!capturesResponses) return;
    fastify.addHook('onSend', (request, _reply, payload, done) => {
      const inbound = request[INBOUND];
      if (inbound instanceof HttpInbound) inbound.onSend(payload, done);
      else done();
    });
    return;
  }
  adapter.use((request: HttpRequest, response: ServerResponse, next: () => void) => {
    scopes.run(new HttpInbound(request, response, response, adapter, services).scope, next);
  });
}
