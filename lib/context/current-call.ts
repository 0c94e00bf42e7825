import { messageOf, ResilienceConfigError } from '../classify/errors.js';
import { remainingMs } from '../core/call.js';
import { now } from '../core/clock.js';
import type { Call } from '../core/contract.js';
import { activeScope, enclosingScope, Scope, scopes } from '../core/scope.js';
import { parseCost } from '../support/cost.js';
import { guarded } from '../util/objects.js';
import { inboundOf, invocationIn, invocationOf, markerScope } from './context-scope.js';
import { waitingFor } from './degradations.js';
import type { Inbound } from './inbound.js';
import type { MethodInvocation } from './method-invocation.js';
import { Operation, operationAround } from './operation.js';
import { COSTS, DEGRADED, STEPS } from './shared-keys.js';
import { applicationIn, type Tenant, tenantIn, tenantSourceIn, tenantText } from './tenant.js';
import { outsideTransactions } from './transaction.js';
import { unitTest } from './unit-test.js';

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
  /**
   * Under `@Idempotent`, runs `fn` with its downstream key and records the result. A retry, a rerun
   * or a repeat after a failure gets that result, and does not run `fn` again.
   */
  readonly step: <T>(name: string, fn: (idempotencyKey: string) => T) => Promise<Awaited<T>>;
  /**
   * Gives a rate limit with `cost` this attempt's real usage, in place of its estimate. Name the limit
   * if the method has several with a cost. `undefined` leaves the estimate.
   */
  readonly reportCost: (cost: number | null | undefined, name?: string) => void;
}

class CallView implements CurrentCall {
  readonly attempt: number;
  private readonly scope: Scope | undefined;
  private readonly call: Call | undefined;
  private readonly invocation: MethodInvocation | undefined;
  private operation: Operation | undefined;
  private inertScope: Scope | undefined;

  constructor(private readonly context: Scope | undefined) {
    const scope = enclosingScope(context);
    const call = (this.call = scope?.call);
    this.scope = call && scope;
    this.invocation = invocationIn(scope);
    this.attempt = call?.attempt ?? 1;
    this.operation = operationAround(context);
  }

  get signal(): AbortSignal {
    return (this.scope ?? (this.inertScope ??= new Scope(undefined))).signal;
  }

  get remainingMs(): number {
    return remainingMs(activeScope(this.scope), this.invocation);
  }

  get recovered(): boolean {
    return this.operation?.root.recovered ?? false;
  }

  get tenant(): string | undefined {
    const { context, invocation } = this;
    const around = enclosingScope(context);
    // A view may be read after its call has ended.
    const isOver = invocation !== undefined && invocationIn(around) !== invocation;
    return guarded(() =>
      tenantIn(
        isOver
          ? invocation
          : {
              tenantSource: tenantSourceIn(context),
              inbound: inboundOf(around) ?? invocation?.inbound,
              application: applicationIn(around),
            },
      ),
    );
  }

  get idempotencyKey(): (step: string) => string {
    const { invocation } = this;
    const operation = (this.operation ??= invocation
      ? (invocation.soleOperation ??= new Operation(now()))
      : new Operation(now()));
    return (step) => operation.keyFor(step);
  }

  get reportCost(): CurrentCall['reportCost'] {
    return (given, name) => {
      const all = this.call?.get(COSTS) ?? [];
      // An update may have turned the limit off, and a unit test has none.
      if (given === undefined || given === null || all.length === 0) return;
      const [estimate, other] = all.filter((it) => (name ?? it.name) === it.name);
      if (!estimate || other) {
        const problem = `give it the name of one of these rate limits: ${all.map((it) => it.name).join(', ')}.`;
        throw new ResilienceConfigError('reportCost()', problem);
      }
      try {
        estimate.correct(parseCost(given, 'reportCost()'));
      } catch (error) {
        // The work is done, so the call must not fail for this.
        this.call?.services.log.warnOnce(
          `${messageOf(error)} The estimate stands.`,
          `${this.call.label} cost`,
        );
      }
    };
  }

  get step(): CurrentCall['step'] {
    return async <T>(name: string, fn: (key: string) => T): Promise<Awaited<T>> => {
      // A view may be passed to a nested method, whose retries then count.
      const call = enclosingScope(scopes.getStore())?.call ?? this.call;
      const steps = this.call?.get(STEPS);
      if (call && steps) return (await steps.run(name, fn, call)) as Awaited<T>;
      if (unitTest.current) return await fn(this.idempotencyKey(name));
      throw new ResilienceConfigError(
        `step(${JSON.stringify(name)})`,
        'no @Idempotent method is running here, so there is no key to record it under.',
      );
    };
  }
}

/** The decorated call that this code runs below. Elsewhere its values are inert. */
export function currentCall(): CurrentCall {
  return new CallView(scopes.getStore());
}

/** The request or message that this code runs for. */
export function currentInbound(): Inbound | undefined {
  const scope = enclosingScope(scopes.getStore());
  return inboundOf(scope) ?? invocationIn(scope)?.inbound;
}

/** A root for work that leaves the current call, and keeps its tenant. */
export function detachedScope(): Scope {
  const inbound = currentInbound();
  const tenantSource = tenantSourceIn(scopes.getStore());
  return markerScope(undefined, tenantSource ?? (inbound && { inbound }));
}

export function runDetached<T>(root: Scope, fn: () => T): T {
  return outsideTransactions(() => scopes.run(root, fn));
}

/** Runs `fn` outside the current call, free of its deadline, cancellation, slots, keys and transaction. */
export function detach<T>(fn: () => T): T {
  return runDetached(detachedScope(), fn);
}

/** Runs `fn` for a tenant, or for none: for work that no request started, such as a cron job. */
export function withTenant<T>(tenant: Tenant | null | undefined, fn: () => T): T {
  const given = tenantText(tenant, 'withTenant');
  return scopes.run(markerScope(scopes.getStore(), { given }), fn);
}

/**
 * The labels of the fallbacks that have answered so far in this request or, outside one, in the
 * outermost decorated call. Check that it is empty before you keep a result.
 */
export function degradations(): string[] {
  let labels: Iterable<string> = [];
  for (const scope of waitingFor(scopes.getStore())) {
    const { call } = scope;
    const request = inboundOf(scope) ?? (call && invocationOf(call).inbound);
    if (request) return request.degradations;
    if (call) labels = call.reported(DEGRADED) ?? [];
  }
  return [...labels];
}

/** The function that it returns says whether its caller was started by the code that is running now. */
export function markContext(): () => boolean {
  const marked = scopes.getStore();
  return () => {
    let scope = scopes.getStore();
    while (scope && scope !== marked) scope = scope.parent;
    return scope !== undefined;
  };
}
