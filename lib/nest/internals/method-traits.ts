import { types } from 'node:util';
import { RequestMethod } from '@nestjs/common';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { METHOD_METADATA, PATH_METADATA, SSE_METADATA } from '@nestjs/common/constants.js';
import type { MethodTraits, Transport } from '../../contract/method.js';
import { type AnyFunction, isObject } from '../../util/objects.js';
import { handlerInputs, handlerSends, routeParameters } from './route-parameters.js';

// Spelt out, as the packages that define these keys are not dependencies.
const RESOLVER_TYPE = 'graphql:resolver_type';
const PATTERN = 'microservices:pattern';
const TRANSPORT_KEYS = [
  ['graphql', RESOLVER_TYPE],
  ['graphql', 'graphql:resolve_property'],
  ['graphql', 'graphql:resolve_reference'],
  ['rpc', PATTERN],
  ['ws', 'websockets:message_mapping'],
] as const;
const HANDLER_TYPE = 'microservices:handler_type';
const EVENT_HANDLER = 2;
const SCHEDULE_TIMEOUT = 'SCHEDULE_TIMEOUT_OPTIONS';

const WRITES = new Map<unknown, string>([
  [RequestMethod.POST, 'POST route'],
  [RequestMethod.PATCH, 'PATCH route'],
  [RequestMethod.ALL, 'route that takes POST'],
  ['Mutation', 'GraphQL mutation'],
  // A second attempt would miss the messages that the first had read.
  ['stream', 'gRPC method that reads a request stream'],
]);

export function transportOf(method: unknown): MethodTraits['transport'] {
  if (typeof method !== 'function') return undefined;
  const has = (key: string): boolean => Reflect.hasMetadata(key, method);
  if (has(PATH_METADATA) && has(METHOD_METADATA)) return 'http';
  return TRANSPORT_KEYS.find(([, key]) => has(key))?.[0];
}

/** Unlike `transportOf`, this also holds for a method that serves several transports. */
export function handlesTransport(method: unknown, transport: Exclude<Transport, 'http'>): boolean {
  return (
    typeof method === 'function' &&
    TRANSPORT_KEYS.some(([kind, key]) => kind === transport && Reflect.hasMetadata(key, method))
  );
}

export function isEventHandler(method: AnyFunction): boolean {
  return Reflect.getMetadata(HANDLER_TYPE, method) === EVENT_HANDLER;
}

export function isScheduledOnce(method: AnyFunction): boolean {
  return Reflect.hasMetadata(SCHEDULE_TIMEOUT, method);
}

/** Whether a gRPC method takes one request or a stream of them; nothing for any other method. */
export function grpcInputOf(method: AnyFunction): 'message' | 'stream' | undefined {
  const [pattern] = [Reflect.getMetadata(PATTERN, method)].flat().filter(isGrpcPattern);
  return pattern && (pattern.streaming === 'no_stream' ? 'message' : 'stream');
}

function isGrpcPattern(pattern: unknown): pattern is { streaming: unknown } {
  return isObject(pattern) && 'rpc' in pattern && 'streaming' in pattern;
}

export function declaredReturn(holder: object, key: string | symbol): MethodTraits['returns'] {
  const type: unknown = Reflect.getMetadata('design:returntype', holder, key);
  // Interfaces and unions compile to Object, and classes imported as types to Function.
  if (typeof type !== 'function' || ['Object', 'Function'].includes(type.name)) {
    return 'promise-or-unknown';
  }
  const prototype = Object(type.prototype) as object;
  if ('subscribe' in prototype && 'pipe' in prototype) return 'observable';
  return 'then' in prototype ? 'promise-or-unknown' : { synchronous: type.name };
}

/** Every interface compiles to `Object`, so only a first call can show that it is an `AsyncIterable`. */
export function mayReturnIterable(
  holder: object,
  key: string | symbol,
  method: AnyFunction,
): boolean {
  const type: unknown = Reflect.getMetadata('design:returntype', holder, key);
  return (
    !types.isAsyncFunction(method) &&
    (type === undefined || (type as AnyFunction).name === 'Object')
  );
}

export function isEventStream(method: unknown): boolean {
  return typeof method === 'function' && Reflect.hasMetadata(SSE_METADATA, method);
}

export function traitsOf(holder: object, key: string | symbol): MethodTraits {
  const method = Reflect.get(holder, key) as AnyFunction;
  const transport = transportOf(method);
  const hasRequest = transport === 'http' || transport === 'graphql';
  const sends = transport === 'http' && handlerSends(holder.constructor, key);
  return {
    transport,
    inputs: hasRequest
      ? handlerInputs(holder.constructor, key, transport === 'graphql')
      : undefined,
    isEventHandler: isEventHandler(method),
    write:
      WRITES.get(Reflect.getMetadata(METHOD_METADATA, method)) ??
      WRITES.get(Reflect.getMetadata(RESOLVER_TYPE, method)) ??
      WRITES.get(grpcInputOf(method)),
    returns: declaredReturn(holder, key),
    handlerSends: sends,
    isEventStream: isEventStream(method) && !sends,
    takesResponse:
      transport === 'http' &&
      routeParameters(holder.constructor, key, RouteParamtypes.RESPONSE).length > 0,
  };
}

/** Terminus's `@HealthCheck()` leaves only this header behind. */
export function isHealthCheck(handler: object): boolean {
  const headers = Reflect.getMetadata('__headers__', handler) as { value: unknown }[] | undefined;
  return headers?.some(({ value }) => value === 'no-cache, no-store, must-revalidate') ?? false;
}
