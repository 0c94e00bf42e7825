import {
  hasTenants,
  type Inbound,
  providerOf,
  requestOf,
  routeOf,
  tenantOf,
} from '../context/index.js';
import type { Call } from '../core/index.js';
import { refusePromise } from '../support/options.js';
import { fingerprintOf } from '../support/values/fingerprint.js';
import { instanceId } from '../support/values/instance-id.js';
import { readable } from '../support/values/readable.js';
import { guarded } from '../util/objects.js';
import { callerOf, type HandlerInputs, hostsOf, tenantSignsOf } from './caller.js';
import { ClaimReader } from './claims.js';
import { credentialsOf, type ScopeFunction, scopeOf } from './credentials.js';

export interface AudienceRules {
  /** The user's own, which is given the call's arguments. */
  readonly key: ((...args: unknown[]) => unknown) | undefined;
  readonly scope: ScopeFunction | undefined;
  /** Set for a route or resolver. */
  readonly inputs: HandlerInputs | undefined;
  /** Whether a route's answer is the same for every user. */
  readonly isPublic: boolean;
}

function holdsRequest({ target }: Call, { request, sharedContext = request }: Inbound): boolean {
  return Object.values(target as object).some((it) => it === request || it === sharedContext);
}

/** The instances of a request-scoped provider are one, if they were made with the same text. */
function instanceOf(call: Call, { scope }: AudienceRules): unknown {
  const provider = providerOf(call);
  if (!provider?.isRequestScoped) return instanceId(call.target);
  const fields = Object.entries(call.target as object);
  const settings = fields.filter(([, value]) => typeof value !== 'object');
  const reader = new ClaimReader(false);
  const inbound = requestOf(call);
  return [
    provider.token,
    reader.read(Object.fromEntries(settings), 'who'),
    reader.read(call.target, 'tenant'),
    inbound && hostsOf(inbound),
    // An instance that was given its request can tell one user from another.
    inbound && holdsRequest(call, inbound)
      ? (scopeOf(inbound, scope) ?? credentialsOf(inbound))
      : undefined,
  ];
}

function tenancyOf(call: Call): unknown {
  const inbound = requestOf(call);
  const isGuessed = inbound && !hasTenants(call);
  return isGuessed ? tenantSignsOf(inbound) : tenantOf(call);
}

function requestKey(call: Call, rules: AudienceRules, hasKey: boolean): unknown {
  const route = routeOf(call);
  if (!route) return undefined;
  // A body that cannot be compared is left to the user's key.
  const asked = (): unknown => [
    route.target,
    new ClaimReader(false).read(route.parent, 'all'),
    rules.inputs?.readsSelection ? route.selection : undefined,
    hasKey ? guarded(() => route.payload()) : route.payload(),
  ];
  if (rules.isPublic) return [hostsOf(route), hasKey ? undefined : asked()];
  const scope = scopeOf(route, rules.scope);
  const isIdentified = scope !== undefined;
  return [
    asked(),
    isIdentified ? { scope } : { credentials: credentialsOf(route) },
    callerOf(route, call, { detail: 'all', isIdentified, inputs: rules.inputs }),
  ];
}

/**
 * The same text for calls that may be given one answer within this process: those with one `key`,
 * tenant and instance and, on a route, one request and caller. Nothing if the call is to share no
 * answer, and an error if that cannot be told.
 */
export function audienceOf(call: Call, rules: AudienceRules): string | undefined {
  // A handler that is called as a plain method has no request to say whose call it is.
  if (rules.inputs && !routeOf(call) && !(rules.key && rules.isPublic)) return undefined;
  const key: unknown = rules.key?.apply(call.target, call.args as []);
  refusePromise(key, call.label, 'key');
  if (rules.key && (key === undefined || key === null)) return undefined;
  const request = requestKey(call, rules, key !== undefined);
  return fingerprintOf([key, tenancyOf(call), instanceOf(call, rules), request], readable);
}
