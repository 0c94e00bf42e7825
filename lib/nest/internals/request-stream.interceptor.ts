import type { NestInterceptor } from '@nestjs/common';
import { isObservable, Observable } from 'rxjs';
import { isObject } from '../../util/objects.js';

/**
 * Nest releases a gRPC request stream's buffer when the handler returns. A decorated method may
 * begin later than that, or its promise resolve only on the first reply, and messages would be lost
 * or doubled. So it gets a stream that is released when it subscribes.
 */
export const drainsOnSubscribe: NestInterceptor = {
  intercept(context, next) {
    const args = context.getArgs<unknown[]>();
    const [requests] = args;
    const drain = isObject(requests) && requests.drainBuffer;
    if (isObservable(requests) && typeof drain === 'function') {
      args[0] = new Observable((subscriber) => {
        requests.subscribe(subscriber);
        drain.call(requests);
      });
    }
    return next.handle();
  },
};
