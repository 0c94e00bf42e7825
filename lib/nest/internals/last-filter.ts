import { types } from 'node:util';
import { type ArgumentsHost, Logger } from '@nestjs/common';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { ExternalExceptionFilterContext } from '@nestjs/core/exceptions/external-exception-filter-context.js';
import { RouterExceptionFilters } from '@nestjs/core/router/router-exception-filters.js';
import { catchError, isObservable, throwError } from 'rxjs';
import { unwrapped } from '../../classify/classify.js';
import { isResilienceError, type ResilienceError } from '../../classify/errors.js';
import { currentTry } from '../../consumers/delivery.js';
import { refusalIn } from '../../consumers/refusal.js';
import { type AnyFunction, isObject } from '../../util/objects.js';
import { rpcReply, sendToSocket } from '../transports/messages/error-replies.js';
import { handlesTransport, isEventHandler } from './method-traits.js';

/** An exception filter, as Nest keeps it. */
interface Filter {
  readonly exceptionMetatypes: readonly unknown[];
  readonly func: (error: unknown, host: ArgumentsHost) => unknown;
}

const INSTALLED = Symbol.for('nestjs-ballast.last-filter');
const NESTS_UNKNOWN_ERROR = 'Internal server error';

/** Nest matches a filter by `instanceof`. */
const OWN_ERRORS = {
  [Symbol.hasInstance]: (error: unknown) => isResilienceError(unwrapped(error)),
};

/** Matches nothing, and is tried first: it tells a message what was thrown, before a filter changes it. */
const WITNESS: Filter = {
  exceptionMetatypes: [
    {
      [Symbol.hasInstance]: (error: unknown) => {
        const current = currentTry();
        if (current) current.thrown ??= { error };
        return false;
      },
    },
  ],
  func: () => undefined,
};

function lastFilter(handler: AnyFunction): Filter {
  const isEvent = isEventHandler(handler);
  return {
    exceptionMetatypes: [OWN_ERRORS],
    func: (thrown, host) => {
      const error = unwrapped(thrown) as ResilienceError;
      if (host.getType() === 'ws') {
        sendToSocket(error, host);
        return undefined;
      }
      // Nobody is sent an event's error, and Nest logs no `HttpException`.
      const isKept = refusalIn(error) && currentTry()?.mayRepeat;
      if (isEvent && !isKept)
        new Logger('Resilience').error(`${handler.name} failed: ${error.detail}`);
      return throwError(() => rpcReply(error, host));
    },
  };
}

/** A filter that leaves our error to Nest's base class, which calls it internal, has not answered. */
function withLastResort(filter: Filter, last: Filter): Filter {
  const func: Filter['func'] = (error, host) => {
    const amend = (answer: unknown): unknown => {
      if (answer === undefined) return last.func(error, host);
      if (!isObservable(answer)) return answer;
      return answer.pipe(
        catchError((reply: unknown) => {
          const isUnknown = isObject(reply) && reply.message === NESTS_UNKNOWN_ERROR;
          return throwError(() => (isUnknown ? rpcReply(error as ResilienceError, host) : reply));
        }),
      );
    };
    const answer = filter.func(error, host);
    if (host.getType() !== 'rpc' || !isResilienceError(error)) return answer;
    return types.isPromise(answer) ? answer.then(amend) : amend(answer);
  };
  return { ...filter, func };
}

/**
 * Answers our errors on message handlers, after every filter of the user's. Nest has no public
 * place for that: a filter on the class would shadow the global ones, and a global one is not
 * applied to a hybrid application's microservices, or to gateways before Nest 12. So it joins the
 * list where Nest builds it. It holds no state, and one installation serves every application.
 */
export function installLastFilter(): void {
  const { prototype } = BaseExceptionFilterContext;
  if (INSTALLED in prototype) return;
  const listFilters = Reflect.get(prototype, 'createContext') as AnyFunction;

  function createContext(this: object, ...args: [object, AnyFunction, ...unknown[]]): Filter[] {
    const filters = listFilters.apply(this, args) as Filter[];
    const [, handler] = args;
    const isForMessages =
      !(this instanceof RouterExceptionFilters || this instanceof ExternalExceptionFilterContext) &&
      (handlesTransport(handler, 'rpc') || handlesTransport(handler, 'ws'));
    if (!isForMessages) return filters;
    const last = lastFilter(handler);
    // Nest tries the list from its end.
    return [last, ...filters.map((filter) => withLastResort(filter, last)), WITNESS];
  }
  Object.assign(prototype, { createContext, [INSTALLED]: true });
}
