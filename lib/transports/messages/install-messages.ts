import { INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import { classDeclaration, declaredMethods } from '../../pipeline/declaration.js';
import { grpcInputOf, isEventHandler } from '../../pipeline/method-traits.js';
import { type Handler, prependEnhancer } from '../handlers.js';
import { installLastFilter } from './last-filter.js';
import { MessageInterceptor } from './message.interceptor.js';
import { drainsOnSubscribe } from './request-stream.interceptor.js';

const followsCaller = new MessageInterceptor(true);
const outlivesCaller = new MessageInterceptor(false);

/** For microservices and WebSocket gateways. */
export function installMessages(handlers: readonly Handler[], hasTenants: boolean): void {
  if (handlers.length > 0) installLastFilter();
  for (const { type, key, method } of handlers) {
    const own = declaredMethods(type.prototype as object).find((it) => it.key === key);
    const declared = [own, classDeclaration(type)];
    const grpcInput = grpcInputOf(method);
    if (own && grpcInput === 'stream') {
      prependEnhancer(method, INTERCEPTORS_METADATA, drainsOnSubscribe);
    }
    // An interceptor defers the handler until the transport subscribes, which a custom transport
    // may never do for an event. So only a handler that needs its context gets one.
    const needsScope = hasTenants || grpcInput !== undefined || (own && !isEventHandler(method));
    if (!needsScope && !declared.some((it) => it?.degrades.length)) continue;
    // gRPC does not tell reads from writes, but `@Idempotent` does, and a write is not cut short.
    const isWrite = declared.some((it) => it?.idempotent);
    prependEnhancer(method, INTERCEPTORS_METADATA, isWrite ? outlivesCaller : followsCaller);
  }
}
