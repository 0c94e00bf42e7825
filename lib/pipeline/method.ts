import type { Type } from '@nestjs/common';
import type { Host } from '../core/host.js';
import type { DegradationHandler } from '../fallback/fallback.options.js';
import type { IdempotencyStore } from '../idempotency/idempotency-store.js';
import type { MethodTraits } from './method-traits.js';
import type { Configuration } from './module-options.js';

/** A decorated method, as one class has it. */
export interface Method {
  readonly label: string;
  /** Whether an earlier class of the same name has a decorated method of this name. */
  readonly hasNamesake: boolean;
  readonly type: Type;
  /** Where its sibling methods are: the prototype, or the class for a static method. */
  readonly members: object;
  readonly key: string | symbol;
  readonly traits: MethodTraits;
}

/** Gives the instance of a handler class for a request to a controller. */
export type HandlerProvider = (
  handler: Type<DegradationHandler>,
  controller: Type,
) => (request: unknown) => DegradationHandler | Promise<DegradationHandler>;

/** What the application gives to the pipelines of its methods. */
export interface Surroundings {
  readonly host: Host;
  readonly configuration: Configuration;
  readonly provideHandler: HandlerProvider;
  defaultStore(where: string): IdempotencyStore;
}
