import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { scopes } from '../../core/context.js';
import type { Host } from '../../core/host.js';
import type { AnyFunction } from '../../core/types.js';
import { INBOUND } from '../../core/inbound.js';
import { unwrapInBaseFilter } from './base-filter.js';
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

const VERBS = [
  'get',
  'post',
  'put',
  'patch',
  'delete',
  'head',
  'options',
  'all',
  'search',
  'query',
];

function resuming(handler: AnyFunction): AnyFunction {
  function resumed(this: unknown, request: HttpRequest, reply: unknown, next: unknown): unknown {
    const inbound = request[INBOUND];
    const handle = (): unknown => handler.call(this, request, reply, next);
    return inbound instanceof HttpInbound ? inbound.resume(handle) : handle();
  }
  // Fastify's adapter reads a route's options from its handler's metadata.
  return Object.setPrototypeOf(resumed, handler) as AnyFunction;
}

/**
 * Middleware that goes on from a pool's callback has the async context of whoever opened the
 * connection. Each route is given its own back, or it would run as that caller.
 */
function resumeInRoutes(adapter: AbstractHttpAdapter): void {
  for (const verb of VERBS) {
    const register = Reflect.get(adapter, verb) as AnyFunction | undefined;
    if (!register) continue;
    Reflect.set(adapter, verb, (...args: unknown[]) => {
      const handler = args.at(-1);
      const isRoute = args.length === 2 && typeof handler === 'function' && handler.length <= 3;
      return register.apply(adapter, isRoute ? [args[0], resuming(handler as AnyFunction)] : args);
    });
  }
}

/** Gives each request a scope. A global interceptor would cost every route a quarter of its speed. */
export function installHttp(adapter: AbstractHttpAdapter, host: Host): void {
  resumeInRoutes(adapter);
  unwrapInBaseFilter();
  if (adapter.getType() === 'fastify') {
    const fastify = adapter.getInstance<Fastify>();
    fastify.addHook('onRequest', (request, reply, done) => {
      scopes.run(new HttpInbound(request, reply, reply.raw, adapter, host).scope, done);
    });
    fastify.addHook('onSend', (request, _reply, payload, done) => {
      const inbound = request[INBOUND];
      if (inbound instanceof HttpInbound) inbound.onSend(payload, done);
      else done();
    });
    return;
  }
  adapter.use((request: HttpRequest, response: ServerResponse, next: () => void) => {
    scopes.run(new HttpInbound(request, response, response, adapter, host).scope, next);
  });
}
