import { ExternalContextCreator, type ModulesContainer } from '@nestjs/core';
import type { AnyFunction } from '../../util/objects.js';
import { scopedResolver } from '../transports/graphql/scoped-resolver.js';
import { nestHasChanged } from './check-nest.js';
import type { Handler } from './handlers.js';

const FIELD_MIDDLEWARE = 'graphql:field_resolver_middleware';
const RESOLVER_PARAMETERS = '__routeArguments__';
const CONTEXT_TYPE_ARGUMENT = 8;

const installed = new WeakSet<ExternalContextCreator>();

const passOn = (_field: unknown, next: () => unknown): unknown => next();

/**
 * Nest makes each resolver's function with the application's `ExternalContextCreator`. Wrapping what
 * that makes reaches field resolvers, which get no interceptor or filter by default, and comes
 * outside the user's guards and filters, which so see our errors as they are.
 */
export function installGraphql(modules: ModulesContainer, resolvers: readonly Handler[]): void {
  if (resolvers.length === 0) return;
  for (const { type, key, method } of resolvers) {
    // Nest calls a field resolver directly if it has neither parameters nor middleware.
    const middleware = (Reflect.getMetadata(FIELD_MIDDLEWARE, method) ?? []) as unknown[];
    if (Reflect.hasMetadata(RESOLVER_PARAMETERS, type, key) || middleware.includes(passOn))
      continue;
    Reflect.defineMetadata(FIELD_MIDDLEWARE, [passOn, ...middleware], method);
  }

  for (const module of modules.values()) {
    const creator = module.providers.get(ExternalContextCreator)?.instance as
      ExternalContextCreator | undefined;
    if (!creator || installed.has(creator)) continue;
    installed.add(creator);
    const create = creator.create.bind(creator) as (...args: unknown[]) => AnyFunction;
    creator.create = ((...args: unknown[]): AnyFunction => {
      const made = create(...args);
      const type = args[CONTEXT_TYPE_ARGUMENT];
      // The third argument is the method's name.
      if (type !== 'graphql' && args.includes('graphql', 3))
        throw nestHasChanged('how it makes resolvers');
      return type === 'graphql' ? scopedResolver(made) : made;
    }) as ExternalContextCreator['create'];
  }
}
