import type { Identity } from '../../contract/index.js';
import { LocalClaims } from './local-claims.js';
import type { IdempotencyHandle } from './support/key-admin.js';
import { UnknownKeys } from './support/unknown-keys.js';

/** What the methods with one `name` share within a process. */
export class Namespace {
  readonly idle = false;
  readonly local = new LocalClaims();
  readonly unknown = new UnknownKeys();
  /** It has the settings of the first of those methods. */
  admin: IdempotencyHandle | undefined;

  constructor(readonly identity: Identity) {}

  configure(): void {
    // Each method has its own settings.
  }
}
