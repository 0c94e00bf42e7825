import { types } from 'node:util';
import { asSeenBy } from '../../core/client.js';
import { currentInbound, scopes } from '../../core/context.js';
import { isResilienceError, withoutStack } from '../../core/errors.js';
import { inForce, Scope } from '../../core/scope.js';
import type { AnyFunction } from '../../core/types.js';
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

/** Runs each field in a scope of its own, below that of the HTTP request. */
export function scopedResolver(resolve: AnyFunction): AnyFunction {
  return async (...args: unknown[]): Promise<unknown> => {
    const scope = new Scope(inForce(scopes.getStore()));
    const field = (scope.inbound = new FieldInbound(args, currentInbound()));
    const fail = (error: unknown): never => throwForClient(asSeenBy(field.client, error));
    try {
      return guardItems(await scopes.run(scope, resolve, ...args), fail);
    } catch (error) {
      return fail(error);
    } finally {
      scope.end();
    }
  };
}
