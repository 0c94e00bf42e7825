import { nodeOf } from '../core/call.js';
import type { Call } from '../core/contract.js';
import { Scope } from '../core/scope.js';
import type { Effects } from './effects.js';
import type { Inbound } from './inbound.js';
import type { MethodInvocation } from './method-invocation.js';
import type { Operation } from './operation.js';

/** Where a call's tenant comes from, other than its own request. */
export type TenantSource =
  | { readonly given: string | undefined }
  | { readonly inbound: Inbound }
  // Its async context is that of a request which is over, and may be anybody's by now.
  | { readonly isLost: true };

export const LOST_TENANT: TenantSource = { isLost: true };

/** What a scope says of whose work runs in it. */
export class ScopeNotes {
  /** Set on the scope of a request or message, until it ends. */
  inbound: Inbound | undefined;
  /** Whether its method failed or was cut, so that branches of it may still be running. */
  hasFailed = false;
  /** Whether what runs in it is a fallback. */
  standsIn = false;
  /** Set while a caller must know whether its method has had an effect. */
  effects: Effects | undefined;
  /** Set on the root of a `@Detached()` call: its caller's context, which it must not keep alive. */
  detachedFrom: WeakRef<Scope> | undefined;

  constructor(
    /** Set by `withTenant` and `detach`, and by the end of a request. */
    public tenantSource?: TenantSource,
    /** Set on a method's, and kept afterwards, if the method may be run again. */
    readonly operation?: Operation,
  ) {}

  onEnd(): void {
    if (this.inbound) this.tenantSource = LOST_TENANT;
    this.inbound = undefined;
  }
}

export function notesOf(scope: Scope | undefined): ScopeNotes | undefined {
  return scope?.notes as ScopeNotes | undefined;
}

/** The request whose own scope this is, until it ends. */
export function inboundOf(scope: Scope | undefined): Inbound | undefined {
  return notesOf(scope)?.inbound;
}

export function requestScope(inbound: Inbound, parent?: Scope): Scope {
  const scope = new Scope(parent);
  const notes = (scope.notes = new ScopeNotes());
  notes.inbound = inbound;
  scope.isBoundary = true;
  return scope;
}

/** A scope that binds nothing, and only says whose work runs in it. */
export function markerScope(
  parent: Scope | undefined,
  tenantSource: TenantSource | undefined,
): Scope {
  const notes = new ScopeNotes(tenantSource);
  return Object.assign(new Scope(undefined), { parent, notes, ended: true });
}

export function invocationOf(call: Call): MethodInvocation {
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- there is no other kind
  return nodeOf(call).invocation as MethodInvocation;
}

/** The call whose method runs in this scope. */
export function invocationIn(scope: Scope | undefined): MethodInvocation | undefined {
  return scope?.call && invocationOf(scope.call);
}
