import type { Type } from '@nestjs/common';
import { INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import type { ModulesContainer } from '@nestjs/core';
import { adaptCacheInterceptors } from './cache-interceptor.js';
import { installGraphql } from './graphql/install-graphql.js';
import { handlersOf, methodsOf } from './handlers.js';
import { installMessages } from './messages/install-messages.js';
import { installProcessors } from './queue/install-processors.js';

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
  const prototype = type.prototype as object;
  const holders = [type, ...methodsOf(type).values()];
  const given = holders.flatMap(
    (holder) => (Reflect.getMetadata(INTERCEPTORS_METADATA, holder) ?? []) as object[],
  );
  return [prototype, ...given];
}
