import type { Inbound } from '../context/index.js';
import { digest } from '../support/values/digest.js';
import { fingerprintOf } from '../support/values/fingerprint.js';
import { guarded, isObject, type UserValue } from '../util/objects.js';
import { namesBalancerCookie, namesCredential, namesId, namesTenant } from './names.js';

/** Says whose request this is, such as a user id. */
export type ScopeFunction = (request: UserValue) => string | number | bigint | null | undefined;

export function userOf({ request }: Inbound): unknown {
  return isObject(request) ? request.user : undefined;
}

/** Who the caller is: by the user's `scope`, else by the signed-in user. */
export function scopeOf(inbound: Inbound, scope: ScopeFunction | undefined): unknown {
  const user = Object(userOf(inbound)) as Record<string, unknown>;
  const found: unknown = scope ? scope(inbound.request) : (user.id ?? user.sub ?? user.userId);
  if (isObject(found) && typeof found.then === 'function') {
    // Every promise looks alike, so all callers would become one.
    throw new TypeError('`scope` returned a promise, and must answer synchronously');
  }
  if (typeof found === 'number' || typeof found === 'bigint') return String(found);
  return found === '' || found === null ? undefined : found;
}

/** The `Cookie` header, with only the cookies whose names count. */
export function cookiesOf(inbound: Inbound, counts: (name: string) => boolean): string | undefined {
  const cookies = (inbound.header('cookie') ?? '').split(';').map((cookie) => cookie.trim());
  const kept = cookies.filter((cookie) => {
    const name = cookie.split('=', 1).join();
    return cookie !== '' && !namesBalancerCookie(name) && counts(name);
  });
  return kept.join('; ') || undefined;
}

function credentialsWith(inbound: Inbound, cookie: string | undefined): string | undefined {
  const values = [inbound.header('authorization'), inbound.header('x-api-key'), cookie];
  if (values.some((value) => value !== undefined)) return digest(JSON.stringify(values));
  // Signed in by other means, such as a client certificate, as a user that has no id.
  const user = userOf(inbound);
  return user ? fingerprintOf(user) : undefined;
}

/** Stands in for the caller where there is no scope. Beside a token, most cookies do not. */
export function credentialsOf(inbound: Inbound): string | undefined {
  const hasToken = (inbound.header('authorization') ?? inbound.header('x-api-key')) !== undefined;
  const counts = (name: string): boolean =>
    !hasToken || namesCredential(name) || namesTenant(name) || namesId(name) || /user/i.test(name);
  return credentialsWith(inbound, cookiesOf(inbound, counts));
}

/** As the fingerprint of a record without a `caller` has them: with every cookie. */
export function wholeCredentialsOf(inbound: Inbound): string | undefined {
  return credentialsWith(inbound, inbound.header('cookie'));
}

/** What a bearer token says. It is not verified, so it may only ever tell callers apart. */
export function tokenClaimsOf(inbound: Inbound): unknown {
  const payload = /^Bearer +[\w-]+\.([\w-]+)\.[\w-]*$/i.exec(
    inbound.header('authorization') ?? '',
  )?.[1];
  return (
    payload && guarded((): unknown => JSON.parse(Buffer.from(payload, 'base64url').toString()))
  );
}
