import type { ExecutionContext, Type } from '@nestjs/common';
import type { Call } from '../core/index.js';
import type { HandlerInputs } from '../identity/caller.js';

export type Transport = 'http' | 'graphql' | 'rpc' | 'ws';

/** What Nest's own decorators and the compiler say about a method. */
export interface MethodTraits {
  /** The kind of handler that it is, if it is one. */
  readonly transport: Transport | undefined;
  /** Names it, if it is a handler that is not safe to repeat by convention. */
  readonly write: string | undefined;
  /** An async generator counts as an Observable. */
  readonly returns: 'observable' | 'promise-or-unknown' | { readonly synchronous: string };
  /** A route that can reach its response, through `@Res()`. */
  readonly takesResponse: boolean;
  /** A route that sends that response by itself, so that what it returns is not its answer. */
  readonly handlerSends: boolean;
  /** A route whose response Nest opens by itself, and fills with the method's items. */
  readonly isEventStream: boolean;
  /** Set for a route or resolver. */
  readonly inputs: HandlerInputs | undefined;
  readonly isEventHandler: boolean;
}

/** What a route's OpenAPI document should say, unless the user has said it. */
export interface ApiNotes {
  readonly header?: { readonly name: string; readonly [field: string]: unknown };
  /** A description for each status. */
  readonly errors: Readonly<Record<number, string>>;
}

/** A decorated method, as one class has it. */
export interface Method extends MethodTraits {
  /** Whether an earlier class of the same name has a decorated method of this name. */
  readonly hasNamesake: boolean;
  readonly key: string | symbol;
  /** Where its sibling methods are: the prototype, or the class for a static method. */
  readonly members: object;
  /** Makes sure that a route's call knows its own request, whatever middleware has done. */
  bindToRequest(): void;
  document(notes: ApiNotes): void;
  executionContext(call: Call): ExecutionContext;
  /** Gives a class's instance for each call, as Nest gives a guard's. Boot fails if there can be none. */
  provide<T extends object>(type: Type<T>): (call: Call) => T | Promise<T>;
}
