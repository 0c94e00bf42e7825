import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import { catchError, Observable, tap, throwError } from 'rxjs';
import { asSeenBy } from '../../../context/client.js';
import { scopes } from '../../../core/scope.js';
import { grpcCallIn, GrpcInbound } from './grpc-inbound.js';
import { MessageInbound } from './message-inbound.js';

const inbounds = new WeakMap<ExecutionContext, MessageInbound>();

/** The message that has been given its scope under this context. */
export function messageIn(context: ExecutionContext): MessageInbound | undefined {
  return inbounds.get(context);
}

/** Gives a message its scope. */
export class MessageInterceptor implements NestInterceptor {
  /** Whether a gRPC client's deadline and cancellation end the work. */
  constructor(private readonly followsCaller: boolean) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    // One method may be both a route and a message handler.
    if (context.getType() === 'http') return next.handle();
    return new Observable((subscriber) => {
      const call = grpcCallIn(context);
      const inbound = call
        ? new GrpcInbound(context, call, this.followsCaller)
        : new MessageInbound(context);
      inbounds.set(context, inbound);
      const ownErrors = catchError((error: unknown) =>
        throwError(() => asSeenBy(inbound.client, error)),
      );
      const watch = tap({
        next: () => {
          inbound.beforeReply?.();
        },
        finalize: () => {
          inbound.close();
        },
      });
      return scopes.run(inbound.scope, () =>
        next.handle().pipe(ownErrors, watch).subscribe(subscriber),
      );
    });
  }
}
