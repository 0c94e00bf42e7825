import { classDeclaration, declaredMethods } from '../../declaration.js';
import { addInterceptor, type Handler } from '../../internals/handlers.js';
import { installLastFilter } from '../../internals/last-filter.js';
import { grpcInputOf, isEventHandler } from '../../internals/method-traits.js';
import { drainsOnSubscribe } from '../../internals/request-stream.interceptor.js';
import { MessageInterceptor } from './message.interceptor.js';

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
      addInterceptor(method, drainsOnSubscribe, 'first');
    }
    // An interceptor defers the handler until the transport subscribes, which a custom transport
    // may never do for an event. So only a handler that needs its context gets one.
    const needsScope = hasTenants || grpcInput !== undefined || (own && !isEventHandler(method));
    if (!needsScope && !declared.some((it) => it?.stages.degrade)) continue;
    // gRPC does not tell reads from writes, but `@Idempotent` does, and a write is not cut short.
    const isWrite = declared.some((it) => it?.stages.idempotent);
    addInterceptor(method, isWrite ? outlivesCaller : followsCaller, 'first');
  }
}
