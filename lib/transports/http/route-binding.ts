import type { NestInterceptor } from '@nestjs/common';
import { INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { type HasInbound, INBOUND } from '../../core/inbound.js';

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
