import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { adaptCacheInterceptors } from '../internals/cache-interceptor.js';
import { handlersOf, interceptorsOf, methodsOf } from '../internals/handlers.js';
import { installGraphql } from '../internals/install-graphql.js';
import { installProcessors } from '../internals/brokers/bullmq.js';
import { installMessages } from './messages/install-messages.js';

/**
 * Prepares the handlers among these classes, before Nest reads them. Every transport is known by
 * its metadata and shapes, so none is imported, and one that has no handler is left alone.
 */
export function installTransports(
  modules: ModulesContainer,
  types: readonly Type[],
  hasTenants = false,
): void {
  installGraphql(modules, handlersOf(types, 'graphql'));
  installMessages(handlersOf(types, 'rpc', 'ws'), hasTenants);
  installProcessors(types);
  adaptCacheInterceptors(types.flatMap(interceptorsAround));
}

/** The class itself, and the interceptors that it or its methods are given as instances. */
function interceptorsAround(type: Type): object[] {
  return [type.prototype as object, ...[type, ...methodsOf(type).values()].flatMap(interceptorsOf)];
}
