import { randomUUID } from 'node:crypto';
import { now } from './clock.js';
import { digest } from './digest.js';
import { isResilienceError, type ResilienceError, ResilienceTimeoutError } from './errors.js';
import type { CallEvent } from './events.js';
import type { Host } from './host.js';
import type { Inbound } from './inbound.js';
import { binding, type Cancellation, Scope, surrounding } from './scope.js';
import type { MethodStats } from './stats.js';
import type { Stream } from './stream.js';

export type PriorityLevel = 'low' | 'normal' | 'critical';

/** What all calls of one method have in common. */
export interface Site {
  /** `Class.method`, or the name of a preset. */
  readonly label: string;
  readonly host: Host;
  /** A route, resolver or message handler, which may return anything. */
  readonly isHandler: boolean;
  /** False where `currentCall()` would have nothing to tell. */
  readonly needsContext: boolean;
  readonly priority?: PriorityLevel;
  readonly stats?: MethodStats;
}

/** The business operation that a call is part of; downstream keys derive from it. */
export interface Operation {
  id?: string;
  recovered?: boolean;
}

/** A circuit breaker, as a retry sees it. */
export interface Gate {
  readonly state: string;
  onOpen(listener: () => void): () => void;
}

export type Work = (call: Call) => unknown;

/** One entry into a method: what all of its attempts and fallbacks share. */
export class Invocation {
  /** The clock when this call last started or resumed. Reading it in every policy would be slow. */
  now = now();
  started = false;
  /** Whether a fallback answered for this call, or for one below it. */
  degraded = false;
  /** How the call ended, if not with the method's own result. */
  answeredBy: 'fallback' | 'replay' | undefined;
  priority: PriorityLevel = 'normal';
  operation: Operation | undefined;
  inbound: Inbound | undefined;
  /** `inbound`, if this is the call that answers it. */
  route: Inbound | undefined;
  stream: Stream | undefined;
  gate: Gate | undefined;
  /** Vetoes another attempt after this error. */
  forbidsRetry: ((error: unknown) => boolean) | undefined;
  /** Failures that a retry below this call gave up on. */
  spentErrors: unknown[] | undefined;
  /** Recognises such a failure in another form, as when it was handed over as a response. */
  spentIf: ((error: unknown) => boolean) | undefined;

  constructor(
    readonly site: Site,
    readonly target: unknown,
    readonly args: readonly unknown[],
  ) {}

  tick(): number {
    return (this.now = now());
  }

  emit(event: CallEvent): void {
    // Added in place: a spread of so many shapes is a fifth of the cost of turning a call away.
    this.site.host.emit(Object.assign(event, { method: this.site.label }));
  }

  /** Rejects with one of our errors, whose `Retry-After` goes out if it becomes the response. */
  turnAway(error: ResilienceError): Promise<never> {
    const { retryAfterMs } = error;
    if (retryAfterMs !== undefined) this.inbound?.noteRetryAfter(error.getStatus(), retryAfterMs);
    // Node's bookkeeping for a promise that rejects before it has a handler takes a microsecond.
    return new Promise((_, reject) => {
      void Promise.resolve(error).then(reject);
    });
  }

  /** Runs `callback` now, or when the Observable that has begun to emit is done. */
  afterOutput(callback: () => void): void {
    if (this.stream?.flowing) this.stream.onClose(callback);
    else callback();
  }
}

/** A call on its way through the policies. A policy passes it on to `next`. */
export class Call {
  /** Counts from 1. */
  attempt = 1;
  /** @internal The call as the previous policy had it. */
  outer: Call | undefined;
  /** @internal A bulkhead slot or breaker probe that nested calls may share. */
  hold: { readonly owner: object } | undefined;
  /** @internal When the method first began below this point. */
  startedAt: number | undefined;
  /** @internal Settles once the methods that outlived their cancellation below this point have. */
  lingering: Promise<unknown> | undefined;
  /** @internal */
  isFallback = false;
  /** @internal */
  readonly invocation: Invocation;
  /** @internal */
  work: Work;
  /** @internal */
  private ownScope: Scope | undefined;

  /** @internal */
  constructor(invocation: Invocation, scope: Scope | undefined, work: Work) {
    this.invocation = invocation;
    this.ownScope = scope;
    this.work = work;
  }

  /** The arguments of the decorated method. */
  get args(): readonly unknown[] {
    return this.invocation.args;
  }

  /** Aborts when a timeout or a caller outside this policy ends the call. */
  get signal(): AbortSignal {
    return (this.scope ?? new Scope(undefined)).signal;
  }

  /** The time left until the nearest deadline; `Infinity` without one. */
  get remainingMs(): number {
    return Math.max(0, (this.scope?.deadline ?? Infinity) - now());
  }

  /** @internal */
  get scope(): Scope | undefined {
    return binding(this.ownScope);
  }

  /** @internal */
  get cancellation(): Cancellation | undefined {
    return this.scope?.cancellation;
  }

  /** @internal The call whose method made this one, while that is still running. */
  get enclosing(): Call | undefined {
    return surrounding(this.ownScope)?.call;
  }

  /** @internal A copy for the policies further in. */
  derive(scope = this.ownScope): Call {
    const inner = new Call(this.invocation, scope, this.work);
    inner.outer = this;
    inner.attempt = this.attempt;
    return inner;
  }

  /** @internal What to reject with once cancelled. */
  cancelledError(cancellation: Cancellation): unknown {
    const { reason } = cancellation;
    const timeout = reason as ResilienceTimeoutError;
    // `started` speaks of the method that is being called, which may still have been queued.
    return isResilienceError(reason, 'TIMEOUT') && timeout.started && !this.invocation.started
      ? new ResilienceTimeoutError(timeout.policy, timeout.timeoutMs, false)
      : reason;
  }
}

/** The slot or probe of `owner` that this call, or one that encloses it, holds. */
export function heldBy(call: Call | undefined, owner: object): object | undefined {
  for (; call; call = call.enclosing) {
    for (let link: Call | undefined = call; link; link = link.outer) {
      if (link.hold?.owner === owner) return link.hold;
    }
  }
  return undefined;
}

/** This call's invocation, then those of the calls that enclose it. */
export function* invocationsFrom(call: Call | undefined): Generator<Invocation> {
  for (; call; call = call.enclosing) yield call.invocation;
}

/** The derivation is permanent: a downstream service may hold keys from an earlier release. */
export function downstreamKey(operation: Operation, step: string): string {
  return digest(JSON.stringify([(operation.id ??= randomUUID()), step])).slice(0, 32);
}
