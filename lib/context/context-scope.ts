import { nodeOf } from '../core/call.js';
import type { Call } from '../core/contract.js';
import { Scope } from '../core/scope.js';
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

/** The scope of a request or a method, or one that only marks whose work runs in it. */
export class ContextScope extends Scope {
  /** Set on the scope of a request or message, until it ends. */
  inbound: Inbound | undefined;
  /** Set on a method's, and kept afterwards, if the method may be run again. */
  operation: Operation | undefined;
  /** Whether that method failed or was cut, so that branches of it may still be running. */
  hasFailed = false;
  /** Whether what runs in it is a fallback. */
  standsIn = false;
  /** Set by `withTenant` and `detach`, and by the end of a request. */
  tenantSource: TenantSource | undefined;
  /** Set on the root of a `@Detached()` call: its caller's context, which it must not keep alive. */
  detachedFrom: WeakRef<Scope> | undefined;

  override end(): void {
    if (this.inbound) this.tenantSource = LOST_TENANT;
    this.inbound = undefined;
    super.end();
  }
}

/** Any scope, read as if it were one of ours. */
export type AnyScope = Scope & Partial<Omit<ContextScope, keyof Scope>>;

export function requestScope(inbound: Inbound, parent?: Scope): Scope {
  const scope = new ContextScope(parent);
  scope.inbound = inbound;
  scope.isBoundary = true;
  return scope;
}

/** A scope that binds nothing, and only says whose work runs in it. */
export function markerScope(
  parent: Scope | undefined,
  tenantSource: TenantSource | undefined,
): Scope {
  return Object.assign(new ContextScope(undefined), { parent, tenantSource, ended: true });
}

export function invocationOf(call: Call): MethodInvocation {
  // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- there is no other kind
  return nodeOf(call).invocation as MethodInvocation;
}

/** The call whose method runs in this scope. */
export function invocationIn(scope: Scope | undefined): MethodInvocation | undefined {
  return scope?.call && invocationOf(scope.call);
}
