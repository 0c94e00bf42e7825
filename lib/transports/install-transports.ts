import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { installGraphql } from './graphql/install-graphql.js';
import { handlersOf } from './handlers.js';
import { installMessages } from './messages/install-messages.js';
import { installProcessors } from './queue/install-processors.js';

/**
 * Prepares the handlers among these classes, before Nest reads them. Every transport is known by
 * its metadata and shapes, so none is imported, and one that has no handler is left alone.
 */
export function installTransports(modules: ModulesContainer, types: readonly Type[]): void {
  installGraphql(modules, handlersOf(types, 'graphql'));
  installMessages(handlersOf(types, 'rpc', 'ws'));
  installProcessors(types);
}
