import { ExternalContextCreator, type ModulesContainer } from '@nestjs/core';
import type { AnyFunction } from '../../core/types.js';
import { type Handler, prependEnhancer } from '../handlers.js';
import { scopedResolver } from './scoped-resolver.js';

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
    if (!Reflect.hasMetadata(RESOLVER_PARAMETERS, type, key)) {
      prependEnhancer(method, FIELD_MIDDLEWARE, passOn);
    }
  }

  for (const module of modules.values()) {
    const creator = module.providers.get(ExternalContextCreator)?.instance as
      ExternalContextCreator | undefined;
    if (!creator || installed.has(creator)) continue;
    installed.add(creator);
    const create = creator.create.bind(creator) as (...args: unknown[]) => AnyFunction;
    creator.create = ((...args: unknown[]): AnyFunction => {
      const made = create(...args);
      return args[CONTEXT_TYPE_ARGUMENT] === 'graphql' ? scopedResolver(made) : made;
    }) as ExternalContextCreator['create'];
  }
}
