import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { filter, Observable, type Subscriber } from 'rxjs';
import { currentInbound } from '../../context/current-call.js';
import { followsFallback } from '../../context/degradations.js';
import { type HasInbound, INBOUND } from '../../context/inbound.js';
import { prototypeChain } from '../declaration.js';
import { messageIn, MessageInterceptor } from '../transports/messages/message.interceptor.js';

const ADAPTED = Symbol.for('nestjs-ballast.cache-interceptor');

/** For a message handler that has no scope of its own to collect labels in. */
const messageScope = new MessageInterceptor(false);

function isMessage(context: ExecutionContext): boolean {
  return ['rpc', 'ws'].includes(context.getType());
}

function isDegraded(context: ExecutionContext): boolean {
  const isHttp = context.getType() === 'http';
  const own = isHttp ? context.getArgByIndex<HasInbound>(0)[INBOUND] : messageIn(context);
  return followsFallback() || ((own ?? currentInbound())?.degradations.length ?? 0) > 0;
}

/** Leads a degraded answer around the interceptor, straight to its subscriber. */
function withBypass(intercept: NestInterceptor['intercept']): NestInterceptor['intercept'] {
  return async function (this: object, context: ExecutionContext, next: CallHandler) {
    let output: Subscriber<unknown> | undefined;
    const unlessDegraded = filter((value) => {
      if (!isDegraded(context)) return true;
      output?.next(value);
      return false;
    });
    const handle = (): Observable<unknown> =>
      isMessage(context) && !messageIn(context)
        ? messageScope.intercept(context, next)
        : next.handle();
    const source = await intercept.call(this, context, {
      handle: () => handle().pipe(unlessDegraded),
    });
    return new Observable((subscriber) => source.subscribe((output = subscriber)));
  };
}

/**
 * Keeps degraded answers out of `@nestjs/cache-manager`, which would serve them as good ones. Its
 * interceptor has no hook that sees the answer, so the class is changed, once for the process.
 */
export function adaptCacheInterceptors(prototypes: readonly object[]): void {
  for (const prototype of prototypes) {
    const base = [...prototypeChain(prototype)].findLast(
      (it) => Object.hasOwn(it, 'isRequestCacheable') && Object.hasOwn(it, 'intercept'),
    ) as NestInterceptor | undefined;
    if (!base || ADAPTED in base) continue;
    Object.assign(base, { intercept: withBypass(Reflect.get(base, 'intercept')), [ADAPTED]: true });
  }
}
