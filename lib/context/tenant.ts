import { ResilienceConfigError } from '../classify/errors.js';
import type { Scope } from '../core/scope.js';
import { guarded, isObject, type UserValue } from '../util/objects.js';
import {
  inboundOf,
  invocationIn,
  invocationOf,
  LOST_TENANT,
  notesOf,
  type TenantSource,
} from './context-scope.js';
import type { Inbound } from './inbound.js';
import type { ApplicationServices } from './services.js';

export type Tenant = string | number | bigint;

/** Is given the request, message or job; outside one, `undefined`. */
export type TenantResolver = (request: UserValue) => Tenant | null | undefined;

/** Throws for a value that two tenants could have in common. */
export function tenantText(value: unknown, where: string): string | undefined {
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value === 'string') return value;
  if (typeof value === 'bigint' || Number.isFinite(value)) return (value as number).toString();
  if (isObject(value) && typeof value.then === 'function')
    Promise.resolve(value).catch(() => undefined);
  throw new ResilienceConfigError(
    where,
    'a tenant must be a string or a number, given synchronously.',
  );
}

/** The nearest source from this scope upwards; nothing if that is a request which is running. */
export function tenantSourceIn(start: Scope | undefined): TenantSource | undefined {
  let lost: TenantSource | undefined;
  for (let scope = start; scope !== undefined; scope = scope.parent) {
    if (scope.call !== undefined) return invocationOf(scope.call).tenantSource;
    const notes = notesOf(scope);
    if (notes?.inbound !== undefined) return undefined;
    if (notes?.tenantSource === LOST_TENANT) lost = LOST_TENANT;
    else if (notes?.tenantSource !== undefined) return notes.tenantSource;
  }
  return lost;
}

export function applicationIn(scope: Scope | undefined): ApplicationServices | undefined {
  return invocationIn(scope)?.application ?? inboundOf(scope)?.application;
}

export interface TenantContext {
  readonly tenantSource: TenantSource | undefined;
  readonly inbound: Inbound | undefined;
  /** The application that it runs in. */
  readonly application: ApplicationServices | undefined;
}

/** The request that a call works for, even if it was detached from it. */
export function requestIn({ tenantSource, inbound }: TenantContext): Inbound | undefined {
  if (!tenantSource) return inbound;
  return 'inbound' in tenantSource ? tenantSource.inbound : undefined;
}

/** Throws if there may be a tenant, and it cannot be told. */
export function tenantIn(context: TenantContext): string | undefined {
  const { tenantSource } = context;
  if (tenantSource && 'given' in tenantSource) return tenantSource.given;
  const inbound = requestIn(context);
  const resolve = (context.application ?? inbound?.application)?.tenant;
  if (!resolve) return undefined;
  if (inbound) return tenantText(resolve(inbound.request), 'The option "tenant"');

  // A resolver that reads its request has nothing to say here, but one that reads a store may.
  const tenant = tenantText(
    guarded(() => resolve(undefined)),
    'The option "tenant"',
  );
  if (tenant !== undefined || tenantSource !== LOST_TENANT) return tenant;
  throw new ResilienceConfigError(
    'A call after the end of its request',
    'its tenant is no longer known. Start such work with detach() while the request runs, or ' +
      'with withTenant().',
  );
}
