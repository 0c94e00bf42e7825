import { digest } from './digest.js';
import { fingerprintOf } from './fingerprint.js';
import type { Inbound } from './inbound.js';
import { isObject, type UserValue } from './types.js';

/** Says whose request this is, such as a user or tenant id. */
export type ScopeFunction = (request: UserValue) => string | number | bigint | null | undefined;

const CREDENTIAL_HEADERS = ['authorization', 'x-api-key', 'cookie'];

/** Who the caller is: by the user's `scope`, else by the signed-in user. */
export function scopeOf({ request }: Inbound, scope: ScopeFunction | undefined): unknown {
  const user = isObject(request) && isObject(request.user) ? request.user : {};
  const found: unknown = scope ? scope(request) : (user.id ?? user.sub ?? user.userId);
  if (isObject(found) && typeof found.then === 'function') {
    // Every promise looks alike, so all callers would become one.
    throw new TypeError('`scope` returned a promise, and must answer synchronously');
  }
  if (typeof found === 'number' || typeof found === 'bigint') return String(found);
  return found === '' || found === null ? undefined : found;
}

/** Stands in for the caller where there is no scope. */
export function credentialsOf(inbound: Inbound): string | undefined {
  const values = CREDENTIAL_HEADERS.map((name) => inbound.header(name) ?? null);
  if (values.some((value) => value !== null)) return digest(JSON.stringify(values));
  // Signed in by other means, such as a client certificate, as a user that has no id.
  const user = isObject(inbound.request) ? inbound.request.user : undefined;
  return user ? fingerprintOf(user) : undefined;
}
