import { isCallersAbort } from '../classify/classify.js';
import type { ErrorKind } from '../classify/error-tables.js';
import { type CancelOnOptions, type Client, isClientsReason } from './client.js';
import { now } from './clock.js';
import { isResilienceError, type ResilienceError, ResilienceTimeoutError } from './errors.js';
import type { CallEvent } from './events.js';
import type { Host } from './host.js';
import type { Inbound } from './inbound.js';
import { Operation } from './operation.js';
import { binding, type Cancellation, Scope, surrounding } from './scope.js';
import type { MethodStats } from './stats.js';
import type { Recorder, Stream } from './stream.js';
import type { TenantSource } from './tenant.js';
import { ignore } from './types.js';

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
  readonly isIdempotent?: boolean;
  /** A handler with `@Detached()`, which its client cannot end. */
  readonly isDetached?: boolean;
  /** A handler's own, in place of the module's. */
  readonly cancelOn?: CancelOnOptions;
  readonly stats?: MethodStats;
}

/** A circuit breaker, as the policies beside it see it. */
export interface Gate {
  readonly state: string;
  /** The state when last looked at, which costs no reading of the clock. */
  readonly phase: string;
  onOpen(listener: () => void): () => void;
  refuse(call: Call): Promise<never>;
}

export type Work = (call: Call) => unknown;

/** One entry into a method: what all of its attempts and fallbacks share. */
export class Invocation {
  /** The clock when this call last started or resumed. Reading it in every policy would be slow. */
  now = now();
  started = false;
  /** A request by a safe method, which has no effect whatever becomes of it. */
  isRead = false;
  /** A fetch keeps a copy of its body, so its arguments are never used up. */
  copiesInput = false;
  /** How many of its attempts were cut, and are still running. */
  abandonedRuns = 0;
  /** The labels of the fallbacks that answered for this call, or for one below it. */
  degradations: Set<string> | undefined;
  /** How the call ended, if not with the method's own result. */
  answeredBy: 'fallback' | 'replay' | undefined;
  priority: PriorityLevel = 'normal';
  /** Set if this call, or one that encloses it, may be repeated. */
  operation: Operation | undefined;
  /** Otherwise, where its own downstream keys come from. */
  soleOperation: Operation | undefined;
  inbound: Inbound | undefined;
  tenantSource: TenantSource | undefined;
  /** Its own application or, for a client or instance that has none, its caller's. */
  application: Host | undefined;
  /** Keeps what its Observable emits. */
  recorder: Recorder | undefined;
  /** Whether this is the call that answers `inbound`. */
  answers = false;
  /** Set when its client ends this call alone, and not the calls that it made. */
  interruption: Cancellation | undefined;
  /** The method returned an Observable, and its caller is about to get a promise. */
  mistakenForPromise = false;
  /** What its caller was given. */
  promise: Promise<unknown> | undefined;
  stream: Stream | undefined;
  gate: Gate | undefined;
  /** Vetoes another attempt after this error. */
  forbidsRetry: ((error: unknown) => boolean) | undefined;
  /** How many writes without a key, which may have taken effect, were sent below this call. */
  unsafeWrites = 0;
  /** Failures that a retry below this call gave up on. */
  spentErrors: unknown[] | undefined;
  /** Recognises such a failure in another form, as when it was handed over as a response. */
  spentIf: ((error: unknown) => boolean) | undefined;

  constructor(
    readonly site: Site,
    readonly target: unknown,
    readonly args: readonly unknown[],
  ) {}

  /** The HTTP request or GraphQL field that this call answers. */
  get route(): Inbound | undefined {
    return this.answers && !this.inbound?.isMessage ? this.inbound : undefined;
  }

  /** The client that waits for this very call, if it may cut it short. */
  get client(): Client | undefined {
    return this.answers && !this.site.isDetached ? this.inbound?.client : undefined;
  }

  /** Says that the method may run more than once, so that nested calls keep their keys. */
  mayRepeat(): void {
    this.operation ??= new Operation();
  }

  /** Keeps the call's rejection from ending the process, should nobody be listening. */
  markHandled(): void {
    this.promise?.catch(ignore);
  }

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
    this.inbound?.writer?.dropLateWrites(this);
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
    return remainingMs(this.scope, this.invocation);
  }

  /** @internal */
  get scope(): Scope | undefined {
    return binding(this.ownScope);
  }

  /** @internal */
  get cancellation(): Cancellation | undefined {
    return this.invocation.interruption ?? this.scope?.cancellation;
  }

  /** @internal The call whose method made this one, while that is still running. */
  get enclosing(): Call | undefined {
    return surrounding(this.ownScope)?.call;
  }

  /** @internal A scope of this call's own, below its present one. */
  newScope(deadline?: number): Scope {
    return new Scope(this.scope, deadline, this.invocation);
  }

  /** @internal The kind of an error that this call met. */
  classify(error: unknown): ErrorKind {
    return isCallersAbort(error, this.args)
      ? 'cancelled'
      : this.invocation.site.host.classify(error);
  }

  /** @internal The call is over for its caller. */
  finish(failed: boolean): void {
    const { invocation } = this;
    invocation.operation?.finish(!failed && invocation.answeredBy !== 'fallback');
    // A caller that was cut has stopped at its first `await`, and will not look at its other calls.
    if (failed && this.cancellation) invocation.markHandled();
    invocation.promise = undefined;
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
    const wasQueued = !this.invocation.started && !isClientsReason(reason);
    return isResilienceError(reason, 'TIMEOUT') && timeout.started && wasQueued
      ? new ResilienceTimeoutError(timeout.policy, timeout.timeoutMs, false)
      : reason;
  }
}

/** The time left until the nearest deadline. A client's counts for the call that answers it. */
export function remainingMs(scope: Scope | undefined, invocation: Invocation | undefined): number {
  const deadline = Math.min(scope?.deadline ?? Infinity, invocation?.client?.deadline ?? Infinity);
  return Math.max(0, deadline - now());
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
