// All that a policy can know of a call. The built-in policies have nothing more.
export * from '../core/index.js';
export * from '../context/index.js';

export * from './definition.js';
export type * from './method.js';
export * from './repeating.js';
export * from './stateful.js';
export * from './waiting.js';

export {
  type ErrorDetails,
  messageOf,
  ResilienceConfigError,
  ResilienceError,
  withoutStack,
} from '../classify/errors.js';
export { audienceOf, type AudienceRules } from '../identity/audience.js';
export type { HandlerInputs } from '../identity/caller.js';
export type { ScopeFunction } from '../identity/credentials.js';
export { type EventLine, warning } from '../support/logging/event-lines.js';
export * as schema from '../support/options.js';
export type { Duration, Numeric, Schema } from '../support/options.js';
export {
  type Identity,
  named,
  type Partitions,
  sharingEntries,
  type SharingOptions,
  type SharingSettings,
  type State,
} from '../support/partitions.js';
export { type Copy, copyOf, copyOfError } from '../support/values/copy.js';
export type { UserValue } from '../util/objects.js';
