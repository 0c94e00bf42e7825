import { AsyncLocalStorage } from 'node:async_hooks';
import { type Invocation, remainingMs } from './call.js';
import type { Host } from './host.js';
import type { Inbound } from './inbound.js';
import { attemptAround, Operation } from './operation.js';
import { processWide } from './process-wide.js';
import { binding, Scope, surrounding } from './scope.js';
import { type Tenant, tenantOf, type TenantSource, tenantSourceIn, tenantText } from './tenant.js';
import { guarded } from './types.js';

export const scopes = processWide('scopes', () => new AsyncLocalStorage<Scope | undefined>());

export interface CurrentCall {
  /** Aborts when this attempt times out or is cancelled, and never on success. */
  readonly signal: AbortSignal;
  /** Counts from 1. */
  readonly attempt: number;
  /** The time left until the nearest deadline; `Infinity` without one. */
  readonly remainingMs: number;
  /** True when an earlier run under the same `@Idempotent` key may have taken effect. */
  readonly recovered: boolean;
  /** The tenant, by the module's `tenant` or by `withTenant`. */
  readonly tenant: string | undefined;
  /** A key to pass downstream: the same in every attempt and rerun, and different for each step. */
  readonly idempotencyKey: (step: string) => string;
}

class CallView implements CurrentCall {
  readonly attempt: number;
  private readonly scope: Scope | undefined;
  private readonly invocation: Invocation | undefined;
  private operation: Operation | undefined;
  private inertScope: Scope | undefined;

  constructor(private readonly context: Scope | undefined) {
    const scope = surrounding(context);
    const call = scope?.call;
    this.scope = call && scope;
    this.invocation = call?.invocation;
    this.attempt = call?.attempt ?? 1;
    this.operation = attemptAround(context)?.operation;
  }

  get signal(): AbortSignal {
    return (this.scope ?? (this.inertScope ??= new Scope(undefined))).signal;
  }

  get remainingMs(): number {
    return remainingMs(binding(this.scope), this.invocation);
  }

  get recovered(): boolean {
    return this.operation?.root.recovered ?? false;
  }

  get tenant(): string | undefined {
    const { context, invocation } = this;
    const around = surrounding(context);
    // A view may be read after its call has ended.
    const isOver = invocation !== undefined && around?.call?.invocation !== invocation;
    return guarded(() =>
      tenantOf(
        isOver
          ? invocation
          : {
              tenantSource: tenantSourceIn(context),
              inbound: around?.inbound ?? invocation?.inbound,
              application: applicationIn(around),
            },
      ),
    );
  }

  get idempotencyKey(): (step: string) => string {
    const { invocation } = this;
    const operation = (this.operation ??= invocation
      ? (invocation.soleOperation ??= new Operation())
      : new Operation());
    return (step) => operation.keyFor(step);
  }
}

/** The decorated call that this code runs below. Elsewhere its values are inert. */
export function currentCall(): CurrentCall {
  return new CallView(scopes.getStore());
}

/** The request or message that this code runs for. */
export function currentInbound(): Inbound | undefined {
  const scope = surrounding(scopes.getStore());
  return scope?.inbound ?? scope?.call?.invocation.inbound;
}

export function applicationIn(scope: Scope | undefined): Host | undefined {
  return scope?.call?.invocation.application ?? scope?.inbound?.application;
}

/** A scope that binds nothing, and only says whose work runs in it. */
function markerScope(parent: Scope | undefined, tenantSource: TenantSource | undefined): Scope {
  return Object.assign(new Scope(undefined), { parent, tenantSource, ended: true });
}

/** A root for work that leaves the current call, and keeps its tenant. */
export function detachedScope(): Scope {
  const inbound = currentInbound();
  const tenantSource = tenantSourceIn(scopes.getStore());
  return markerScope(undefined, tenantSource ?? (inbound && { inbound }));
}

/** Runs `fn` outside the current call, free of its deadline, cancellation, slots and keys. */
export function detach<T>(fn: () => T): T {
  return scopes.run(detachedScope(), fn);
}

/** Runs `fn` for a tenant, or for none: for work that no request started, such as a cron job. */
export function withTenant<T>(tenant: Tenant | null | undefined, fn: () => T): T {
  const given = tenantText(tenant, 'withTenant');
  return scopes.run(markerScope(scopes.getStore(), { given }), fn);
}
