import { AsyncResource } from 'node:async_hooks';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { ApplicationServices } from '../../../context/services.js';
import { now } from '../../../core/clock.js';
import { AdmissionQueue } from '../../../overload/admission-queue.js';
import type { OverloadEvent } from '../../../overload/events.js';
import '../../../overload/events.js';
import { wrapRouteHandlers } from '../../internals/route-handlers.js';
import { RoutePriorities } from './route-priorities.js';

type Listener = (request: IncomingMessage, response: ServerResponse) => void;

const BODY = JSON.stringify({
  statusCode: 503,
  code: 'OVERLOADED',
  message: 'The service is busy',
});
const HEADERS = {
  'content-type': 'application/json',
  'content-length': BODY.length,
  'retry-after': '1',
};

/** Stands before the framework, so that a refusal costs no middleware, body or guard. */
export function installOverload(
  adapter: AbstractHttpAdapter,
  services: ApplicationServices,
  exempt: readonly string[] = [],
): AdmissionQueue {
  const priorities = new RoutePriorities(exempt, adapter.getType() === 'fastify');
  wrapRouteHandlers(adapter, (handler, verb, path) => {
    if (typeof path === 'string') priorities.add(verb.toUpperCase(), path, handler);
    return handler;
  });

  let refusedBefore = 0;
  const queue = new AdmissionQueue((isShedding) => {
    const policy = 'overload';
    const refused = services.refusedRequests - refusedBefore;
    if (isShedding) {
      services.impairments.add(policy);
    } else {
      services.impairments.delete(policy);
      refusedBefore += refused;
    }
    const event: OverloadEvent = isShedding
      ? { type: 'overload-began', policy }
      : { type: 'overload-ended', policy, refused };
    services.emit(event);
  });

  const server = adapter.getHttpServer() as Server;
  const listeners = server.listeners('request') as Listener[];
  const admit: Listener = (request, response) => {
    response.on('close', queue.pace.noteFinished);
    for (const listener of listeners) listener.call(server, request, response);
  };
  server.removeAllListeners('request').on('connection', queue.noteConnection);
  server.on('request', (request, response) => {
    const at = now();
    const rank = queue.tryEnter(at) ? 'exempt' : priorities.of(request);
    if (rank === 'exempt') {
      admit(request, response);
      return;
    }
    // The queue runs in the context of whichever request woke it.
    const context = new AsyncResource('nestjs-ballast');
    const arrival = {
      at,
      get isGone() {
        return request.destroyed;
      },
      admit: () => {
        context.runInAsyncScope(admit, undefined, request, response);
      },
      refuse: () => {
        services.refusedRequests++;
        if (!request.destroyed)
          context.runInAsyncScope(() => response.writeHead(503, HEADERS).end(BODY));
      },
    };
    queue.add(arrival, rank);
  });
  return queue;
}
