import { isIP } from 'node:net';
import { type Inbound, providerOf } from '../context/index.js';
import type { Call } from '../core/index.js';
import { comparableArguments } from '../support/values/comparable.js';
import { isObject } from '../util/objects.js';
import { ClaimReader, type Detail } from './claims.js';
import { cookiesOf, tokenClaimsOf, userOf } from './credentials.js';
import { namesCredential, namesDelivery, namesParty, namesPlumbing, namesTenant } from './names.js';

/** What a handler takes besides its URL and body. The numbers are places among its arguments. */
export interface HandlerInputs {
  /** It takes the request, its context or all headers, and so may read anything. */
  readonly wholeRequest: boolean;
  readonly headers: readonly string[];
  /** From decorators of the user's own, and fields of a GraphQL context. */
  readonly values: readonly number[];
  readonly sessions: readonly number[];
  readonly addresses: readonly number[];
  /** It takes GraphQL's `info`, and so may read only the fields that were asked for. */
  readonly readsSelection: boolean;
}

export interface CallerRules {
  readonly detail: Detail;
  /** Whether the caller is known by an id, so that its credentials may change. */
  readonly isIdentified: boolean;
  /** Absent where only what names a tenant counts. */
  readonly inputs: HandlerInputs | undefined;
}

/** An address names an instance of the service, and never a tenant. */
export function hostsOf(inbound: Inbound): string[] {
  return ['host', ':authority', 'x-forwarded-host']
    .map(
      (name) =>
        inbound
          .header(name)
          ?.toLowerCase()
          .replace(/:\d+$|[[\]]/g, '') ?? '',
    )
    .filter((host) => host !== '' && host !== 'localhost' && !isIP(host));
}

function namesSubject(name: string): boolean {
  return (namesTenant(name) || namesParty(name)) && !/user/i.test(name);
}

function headersOf(
  inbound: Inbound,
  { isIdentified, inputs }: CallerRules,
  readsAll: boolean,
): unknown {
  const counts = (name: string): boolean => {
    if (['authorization', 'cookie'].includes(name)) return false;
    if (namesTenant(name) && !namesCredential(name)) return true;
    if (!inputs || namesDelivery(name)) return false;
    // An API key is not refreshed as a token is. Without an id it is among the credentials.
    if (name === 'x-api-key') return isIdentified;
    // One user may hold a token for each shop.
    if (namesCredential(name) && !(isIdentified && namesSubject(name))) return !isIdentified;
    return inputs.headers.includes(name) || (readsAll && !namesPlumbing(name));
  };
  const names = inbound.headerNames().filter(counts);
  return names.length > 0 ? new Map(names.map((name) => [name, inbound.header(name)])) : undefined;
}

/** What middleware and guards have put on the request. */
function notesOf(request: unknown, reader: ClaimReader, detail: Detail): unknown {
  if (!isObject(request)) return undefined;
  const named = Object.keys(request).filter(namesTenant);
  const tenants = Object.fromEntries(named.map((name) => [name, request[name]]));
  const found = [reader.read(tenants, 'tenant'), reader.read(request.auth, detail)];
  return found.some((it) => it !== undefined) ? found : undefined;
}

/** What else a handler that takes its request can find there: its session, account or shop. */
function stateOf(
  { request, sharedContext }: Inbound,
  { detail, isIdentified }: CallerRules,
): unknown {
  const reader = new ClaimReader(isIdentified);
  const fieldsOf = (holder: unknown, counts: (name: string) => boolean): unknown => {
    const names = isObject(holder) ? Object.keys(holder).filter(counts) : [];
    const fields = names.map((name) => [name, Reflect.get(holder as object, name)] as const);
    return reader.read(Object.fromEntries(fields), 'who');
  };
  const { session } = Object(request) as { session?: unknown };
  const isParty = (name: string): boolean => name !== 'user' && namesParty(name);
  return present({
    request: fieldsOf(request, isParty),
    context: fieldsOf(sharedContext, (name) => namesTenant(name) || namesParty(name)),
    session: reader.read(session, 'tenant'),
    // The call that is repeated may have changed the rest of its session.
    sessionParties: detail === 'all' ? fieldsOf(session, namesParty) : undefined,
  });
}

/** The trace and request ids of this delivery, in whatever parameter they may arrive. */
function deliveryValuesOf(inbound: Inbound): unknown[] {
  const request = Object(inbound.request) as Record<string, unknown>;
  const fields = Object.keys(request).filter((name) => name === 'id' || namesDelivery(name));
  const headers = inbound.headerNames().filter(namesDelivery);
  return [...fields.map((name) => request[name]), ...headers.map((name) => inbound.header(name))];
}

function parametersOf(inbound: Inbound, { args }: Call, rules: CallerRules): unknown {
  const { inputs, isIdentified, detail } = rules;
  if (!inputs) return undefined;
  const given = comparableArguments(args);
  const token = inbound.header('authorization');
  const isToken = (value: unknown): boolean =>
    isIdentified && (value === token || `Bearer ${String(value)}` === token);
  const passing = inputs.values.length > 0 ? deliveryValuesOf(inbound) : [];
  const read = (index: number, as: Detail): unknown => {
    const value = given[index];
    const isCounted = value === inbound.request || value === userOf(inbound);
    if (isCounted || passing.includes(value) || (typeof value === 'string' && isToken(value))) {
      return undefined;
    }
    return new ClaimReader(isIdentified).read(value, as);
  };
  const found = [
    ...inputs.values.map((index) => read(index, detail === 'all' ? 'all' : 'who')),
    // The call that is repeated may have changed its session, and its client's network may have.
    ...inputs.sessions.map((index) => read(index, detail === 'all' ? 'all' : 'tenant')),
    ...inputs.addresses.map((index) =>
      detail === 'all' || !isIdentified ? given[index] : undefined,
    ),
  ];
  return found.some((it) => it !== undefined) ? found : undefined;
}

/** The fields of a user that its scope does not already stand for. */
function otherClaims(
  user: unknown,
  reader: ClaimReader,
  { detail, isIdentified }: CallerRules,
): unknown {
  const claims = reader.read(user, detail);
  if (!isIdentified || detail === 'all' || !isObject(claims)) return claims;
  const names = Object.keys(claims);
  return names.length === 1 && ['id', 'sub', 'userId'].includes(names.join()) ? undefined : claims;
}

function present(parts: Record<string, unknown>): Record<string, unknown> | undefined {
  const entries = Object.entries(parts).filter(([, part]) => part !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/**
 * All by which a handler could tell this request's caller from another, apart from its scope and
 * credentials; nothing if there is no such thing. Throws `UnreadableIdentity`.
 */
export function callerOf(inbound: Inbound, call: Call, rules: CallerRules): object | undefined {
  const { detail, isIdentified, inputs } = rules;
  const reader = new ClaimReader(isIdentified);
  const readsAll =
    inputs !== undefined && (inputs.wholeRequest || providerOf(call)?.isRequestScoped === true);
  const readsCookies = readsAll || inputs?.headers.includes('cookie') === true;
  const hosts = hostsOf(inbound);
  return present({
    hosts: hosts.length > 0 ? hosts : undefined,
    user: otherClaims(userOf(inbound), reader, rules),
    token: reader.read(tokenClaimsOf(inbound), 'tenant'),
    notes: notesOf(inbound.request, reader, detail),
    state: readsAll ? stateOf(inbound, rules) : undefined,
    headers: headersOf(inbound, rules, readsAll),
    cookies: cookiesOf(inbound, (name) =>
      namesCredential(name) ? false : namesTenant(name) || (readsCookies && !namesDelivery(name)),
    ),
    // A parent's id is a part of the payload.
    parent:
      inputs && !('id' in Object(inbound.parent)) ? reader.read(inbound.parent, 'who') : undefined,
    parameters: parametersOf(inbound, call, rules),
  });
}

/** What in a request looks like its tenant, for an application that has not said how to tell. */
export function tenantSignsOf(inbound: Inbound): object | undefined {
  const reader = new ClaimReader(true);
  const hosts = hostsOf(inbound);
  return present({
    hosts: hosts.length > 0 ? hosts : undefined,
    token: reader.read(tokenClaimsOf(inbound), 'tenant'),
    session: reader.read(Reflect.get(Object(inbound.request), 'session'), 'tenant'),
    user: reader.read(userOf(inbound), 'tenant'),
    notes: notesOf(inbound.request, reader, 'tenant'),
    headers: headersOf(inbound, { detail: 'tenant', isIdentified: true, inputs: undefined }, false),
  });
}
