import type { NestInterceptor, Type } from '@nestjs/common';
import {
  INTERCEPTORS_METADATA,
  RESPONSE_PASSTHROUGH_METADATA,
  ROUTE_ARGS_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { type HasInbound, INBOUND } from '../core/inbound.js';

/** What the route's parameter decorators of one kind were given, such as a header's name. */
export function routeParameters(
  type: Type,
  key: string | symbol,
  kind: RouteParamtypes,
): unknown[] {
  const parameters = Object(Reflect.getMetadata(ROUTE_ARGS_METADATA, type, key)) as object;
  return Object.entries(parameters)
    .filter(([id]) => id.startsWith(`${kind}:`))
    .map(([, parameter]) => (parameter as { data?: unknown }).data);
}

/** Whether Nest leaves the response to the handler, and ignores what that returns. */
export function handlerSends(type: Type, key: string | symbol): boolean {
  return (
    !Reflect.getMetadata(RESPONSE_PASSTHROUGH_METADATA, type, key) &&
    [RouteParamtypes.RESPONSE, RouteParamtypes.NEXT].some(
      (kind) => routeParameters(type, key, kind).length > 0,
    )
  );
}

const requestBinder: NestInterceptor = {
  intercept(context, next) {
    const request = context.switchToHttp().getRequest<HasInbound>();
    return request[INBOUND]?.admit?.(() => next.handle()) ?? next.handle();
  },
};

/**
 * Middleware that goes on from a pool's callback loses the async context, or has another request's.
 * The handler would then run without its key, or with a stranger's, so it is given its own again.
 */
export function bindToRequest(handler: object): void {
  const interceptors = (Reflect.getMetadata(INTERCEPTORS_METADATA, handler) ?? []) as unknown[];
  if (interceptors.includes(requestBinder)) return;
  Reflect.defineMetadata(INTERCEPTORS_METADATA, [...interceptors, requestBinder], handler);
}
