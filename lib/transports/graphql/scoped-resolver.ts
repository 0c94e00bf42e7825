import { types } from 'node:util';
import { scopes } from '../../core/context.js';
import { isResilienceError, withoutStack } from '../../core/errors.js';
import { binding, Scope, surrounding } from '../../core/scope.js';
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
function guardItems(result: unknown): unknown {
  if (!Array.isArray(result) || !result.some(types.isPromise)) return result;
  return result.map((item: unknown) => (types.isPromise(item) ? item.catch(throwForClient) : item));
}

/** Runs each field in a scope of its own, below that of the HTTP request. */
export function scopedResolver(resolve: AnyFunction): AnyFunction {
  return async (...args: unknown[]): Promise<unknown> => {
    const parent = binding(scopes.getStore());
    const around = surrounding(parent);
    const scope = new Scope(parent);
    scope.inbound = new FieldInbound(args, around?.inbound ?? around?.call?.invocation.inbound);
    try {
      return guardItems(await scopes.run(scope, resolve, ...args));
    } catch (error) {
      return throwForClient(error);
    } finally {
      scope.end();
    }
  };
}
