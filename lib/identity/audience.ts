import type { Invocation } from '../core/call.js';
import { instanceId } from '../core/call-signature.js';
import { fingerprintOf } from '../core/fingerprint.js';
import { requestOf, tenantOf } from '../core/tenant.js';
import { guarded } from '../core/types.js';
import { callerOf, type HandlerInputs, hostsOf, tenantSignsOf } from './caller.js';
import { ClaimReader } from './claims.js';
import { credentialsOf, scopeOf, type ScopeFunction } from './credentials.js';
import { providerOf } from './instance.js';
import { readable } from './readable.js';

export interface AudienceRules {
  readonly scope: ScopeFunction | undefined;
  /** Set for a route or resolver. */
  readonly inputs: HandlerInputs | undefined;
  /** Whether a route's answer is the same for every user. */
  readonly isPublic: boolean;
}

/** The instances of a request-scoped provider are one, if they were made with the same text. */
function instanceOf(invocation: Invocation): unknown {
  const provider = providerOf(invocation);
  if (!provider?.isRequestScoped) return instanceId(invocation.target);
  const fields = Object.entries(invocation.target as object);
  const settings = fields.filter(([, value]) => typeof value !== 'object');
  const reader = new ClaimReader(false);
  const inbound = requestOf(invocation);
  return [
    provider.token,
    reader.read(Object.fromEntries(settings), 'who'),
    reader.read(invocation.target, 'tenant'),
    inbound && hostsOf(inbound),
  ];
}

function tenancyOf(invocation: Invocation): unknown {
  const inbound = requestOf(invocation);
  const isGuessed = inbound && !invocation.application?.tenant;
  return isGuessed ? tenantSignsOf(inbound) : tenantOf(invocation);
}

function requestKey(invocation: Invocation, rules: AudienceRules, hasKey: boolean): unknown {
  const { route } = invocation;
  if (!route) return undefined;
  // A body that cannot be compared is left to the user's key.
  const asked = (): unknown => [
    route.target,
    route.anonymousParent,
    hasKey ? guarded(() => route.payload()) : route.payload(),
  ];
  if (rules.isPublic) return [hostsOf(route), hasKey ? undefined : asked()];
  const scope = scopeOf(route, rules.scope);
  const isIdentified = scope !== undefined;
  return [
    asked(),
    isIdentified ? { scope } : { credentials: credentialsOf(route) },
    callerOf(route, invocation, { detail: 'all', isIdentified, inputs: rules.inputs }),
  ];
}

/**
 * The same text for calls that may be given one answer within this process: those with one `key`,
 * tenant and instance and, on a route, one request and caller. Throws if that cannot be told.
 */
export function audienceOf(invocation: Invocation, key: unknown, rules: AudienceRules): string {
  const request = requestKey(invocation, rules, key !== undefined);
  return fingerprintOf([key, tenancyOf(invocation), instanceOf(invocation), request], readable);
}
