import type { NestInterceptor } from '@nestjs/common';
import { type HasInbound, INBOUND } from '../../../context/inbound.js';
import { addInterceptor } from '../../internals/handlers.js';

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
  addInterceptor(handler, requestBinder, 'last');
}
