import { AsyncLocalStorage } from 'node:async_hooks';
import { type Call, downstreamKey, type Operation } from './call.js';
import { now } from './clock.js';
import { processWide } from './process-wide.js';
import { binding, Scope, surrounding } from './scope.js';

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
  /** A key to pass downstream: the same in every attempt and rerun, different for each step. */
  readonly idempotencyKey: (step: string) => string;
}

class CallView implements CurrentCall {
  readonly attempt: number;
  private readonly operation: Operation;
  private inertScope: Scope | undefined;

  constructor(
    private readonly scope: Scope | undefined,
    call: Call | undefined,
  ) {
    this.attempt = call?.attempt ?? 1;
    this.operation = call ? (call.invocation.operation ??= {}) : {};
  }

  get signal(): AbortSignal {
    return (this.scope ?? (this.inertScope ??= new Scope(undefined))).signal;
  }

  get remainingMs(): number {
    return Math.max(0, (binding(this.scope)?.deadline ?? Infinity) - now());
  }

  get recovered(): boolean {
    return this.operation.recovered ?? false;
  }

  get idempotencyKey(): (step: string) => string {
    return (step) => downstreamKey(this.operation, step);
  }
}

/** The decorated call that this code runs below. Elsewhere its values are inert. */
export function currentCall(): CurrentCall {
  const scope = surrounding(scopes.getStore());
  return new CallView(scope?.call && scope, scope?.call);
}

/** Runs `fn` outside the current call, free of its deadline, cancellation, slots and keys. */
export function detach<T>(fn: () => T): T {
  return scopes.run(undefined, fn);
}
