import { types } from 'node:util';
import { unwrapped } from '../../../classify/classify.js';
import { isResilienceError, withoutStack } from '../../../classify/errors.js';
import { asSeenBy } from '../../../context/client.js';
import { requestScope } from '../../../context/context-scope.js';
import { currentInbound } from '../../../context/current-call.js';
import { type HasInbound, INBOUND } from '../../../context/inbound.js';
import { inForce, scopes } from '../../../core/scope.js';
import type { AnyFunction } from '../../../util/objects.js';
import type { HttpInbound } from '../http/http-inbound.js';
import { publicError } from '../public-error.js';
import { FieldInbound } from './field-inbound.js';

/**
 * graphql-js sends an error's `message` and `extensions`. This is no `HttpException`, whose code
 * Apollo's driver would overwrite, and it has no stack, which Apollo sends outside production.
 */
function throwForClient(error: unknown): never {
  if (!isResilienceError(error)) throw error;
  const { message, ...extensions } = publicError(error);
  const plain = withoutStack(() => new Error(message, { cause: error }));
  throw Object.assign(plain, { extensions });
}

/** Each item of a list may be a promise, and fail by itself. */
function guardItems(result: unknown, fail: (error: unknown) => never): unknown {
  if (!Array.isArray(result) || !result.some(types.isPromise)) return result;
  return result.map((item: unknown) => (types.isPromise(item) ? item.catch(fail) : item));
}

/** The context knows its request. The async context may be another's, after a pool's callback. */
function requestIn(context: unknown): HttpInbound | undefined {
  const { req, reply } = Object(context) as { req?: HasInbound; reply?: { request?: HasInbound } };
  return (req?.[INBOUND] ?? reply?.request?.[INBOUND]) as HttpInbound | undefined;
}

/** Runs each field in a scope of its own, below that of the HTTP request. */
export function scopedResolver(resolve: AnyFunction): AnyFunction {
  return async (...args: unknown[]): Promise<unknown> => {
    const own = requestIn(args.at(-2));
    const ambient = currentInbound();
    const isInOwn =
      !own || own === ambient || (ambient instanceof FieldInbound && ambient.isOf(own));
    const field = new FieldInbound(args, own ?? ambient);
    const scope = requestScope(field, inForce(isInOwn ? scopes.getStore() : own.scope));
    const fail = (error: unknown): never =>
      throwForClient(asSeenBy(field.client, unwrapped(error)));
    try {
      return guardItems(await scopes.run(scope, resolve, ...args), fail);
    } catch (error) {
      return fail(error);
    } finally {
      scope.end();
    }
  };
}
