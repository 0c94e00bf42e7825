import type { AbstractHttpAdapter } from '@nestjs/core';
import type { AnyFunction } from '../../util/objects.js';

const VERBS = 'get post put patch delete head options all search query'.split(' ');

/** Nest registers each route through its adapter's `get`, `post` and their like. */
export function wrapRouteHandlers(
  adapter: AbstractHttpAdapter,
  wrap: (handler: AnyFunction, verb: string, path: unknown) => AnyFunction,
): void {
  for (const verb of VERBS) {
    const register = Reflect.get(adapter, verb) as AnyFunction | undefined;
    if (!register) continue;
    Reflect.set(adapter, verb, (...args: unknown[]) => {
      const handler = args.at(-1);
      const isRoute = args.length === 2 && typeof handler === 'function' && handler.length <= 3;
      return register.apply(
        adapter,
        isRoute ? [args[0], wrap(handler as AnyFunction, verb, args[0])] : args,
      );
    });
  }
}
