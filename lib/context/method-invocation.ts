import { abortError, isResilienceError } from '../classify/errors.js';
import { type Admitted, CallNode } from '../core/call.js';
import type { Call, Cancellation, Next, Work } from '../core/contract.js';
import { now } from '../core/clock.js';
import type { Invocation, Report, Site } from '../core/invocation.js';
import { invoke } from '../core/invoke.js';
import type { Reader } from '../core/reader.js';
import type { Stream } from '../core/stream.js';
import { activeScope, enclosingScope, inForce, scopes } from '../core/scope.js';
import type { MethodStats } from '../support/stats/method-stats.js';
import { ignore } from '../util/objects.js';
import { attempt } from './attempt.js';
import type { CancelOnOptions, Client } from './client.js';
import { inboundOf, invocationOf, type TenantSource } from './context-scope.js';
import { Doubt } from './doubt.js';
import type { Inbound } from './inbound.js';
import { Operation } from './operation.js';
import type { ApplicationServices } from './services.js';
import { UNSAFE_WRITES } from './shared-keys.js';
import { applicationIn, tenantSourceIn } from './tenant.js';

/** A method, a preset or a client, as its calls know it. */
export interface MethodSite extends Site {
  readonly services: ApplicationServices;
  /** A route, resolver or message handler, which may return anything. */
  readonly isHandler: boolean;
  readonly isEventStream?: boolean;
  /** A handler with `@Detached()`, which its client cannot end. */
  readonly isDetached?: boolean;
  /** A handler's own, in place of the module's. */
  readonly cancelOn?: CancelOnOptions;
  /** False if `currentCall()` would have nothing to tell of its policies. */
  readonly needsContext?: boolean;
  /** Whether something answers in its place when it fails. */
  readonly hasFallback?: boolean;
  readonly stats?: MethodStats;
}

/** An invocation with what it knows of its caller: its request, tenant and operation. */
export class MethodInvocation implements Invocation {
  now = now();
  readonly beganAt = this.now;
  started = false;
  joined: Invocation | undefined;
  interruption: Cancellation | undefined;
  stream: Stream | undefined;
  declare reader?: Reader;
  declare gatheredAt?: number;
  reports: Report | undefined;
  observers: Admitted[] | undefined;
  /** Set if this call, or one that encloses it, may be repeated. */
  operation: Operation | undefined;
  /** The source of its downstream keys, if nothing may repeat it. */
  soleOperation: Operation | undefined;
  inbound: Inbound | undefined;
  /** Whether this is the call that answers `inbound`. */
  answers = false;
  tenantSource: TenantSource | undefined;
  /** Its own application or, for a client or instance that has none, its caller's. */
  application: ApplicationServices | undefined;
  /** The method returned an Observable, and its caller is about to get a promise. */
  mistakenForPromise = false;
  /** What its caller was given. */
  promise: Promise<unknown> | undefined;
  /** For shared work: whether any of it may have had an effect unseen. */
  private doubt: Doubt | undefined;

  constructor(
    readonly site: MethodSite,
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

  get deadline(): number {
    return this.client?.deadline ?? Infinity;
  }

  /** Places it below the running call or request, and gives its first call. */
  enter(work: Work): CallNode {
    const { site } = this;
    const context = scopes.getStore();
    let scope = inForce(context);
    const around = enclosingScope(scope);
    const enclosing = around?.call as CallNode | undefined;
    const inbound = inboundOf(around);
    this.operation = Operation.below(context, this);
    this.tenantSource = tenantSourceIn(context);
    this.application =
      site.services.providerOf !== undefined ? site.services.root : applicationIn(around);
    if (enclosing !== undefined) {
      this.inbound = invocationOf(enclosing).inbound;
    } else if (around !== undefined && inbound !== undefined) {
      this.inbound = inbound;
      this.answers = inbound.enter(site.isHandler);
      scope = (!site.isDetached && inbound.client?.bind(around, this)) || activeScope(scope);
    }
    return new CallNode(this, scope, work, enclosing?.inheritedValues);
  }

  /** Sends it down a chain. */
  start(run: Next, work: Work, signal?: AbortSignal): Promise<unknown> {
    return (this.promise = invoke(run, this.enter(work), signal));
  }

  run(call: CallNode, inner: Admitted | undefined, onAnswer?: () => void): Promise<unknown> {
    return attempt(call, inner, onAnswer);
  }

  willRepeat(): void {
    this.operation ??= new Operation(this.now);
  }

  onReject(error: Error): void {
    const { inbound } = this;
    inbound?.writer?.dropLateWrites();
    if (!inbound || !isResilienceError(error) || error.retryAfterMs === undefined) return;
    inbound.noteRetryAfter?.(error.getStatus(), error.retryAfterMs);
  }

  /** Nest unsubscribes from a handler when its client leaves, which ends no call below it. */
  unsubscription(): Cancellation {
    const { client, site } = this;
    const { disconnect } = site.cancelOn ?? site.services.cancelOn;
    const reason = client?.reason('disconnect') ?? abortError('Unsubscribed');
    return { reason, shallow: this.answers && !(client && disconnect) };
  }

  /** The copy keeps the tenant, and the downstream keys that this call would have had. */
  detach(): MethodInvocation {
    const { site, inbound } = this;
    const shared = new MethodInvocation(site, this.target, this.args);
    const operation = (shared.operation = this.operation ?? new Operation(this.now));
    shared.application = this.application;
    shared.tenantSource = this.tenantSource ?? (inbound && { inbound });
    shared.doubt = new Doubt((error) => site.services.isUncertain(error));
    operation.watchers = [...operation.watchers, shared.doubt];
    return shared;
  }

  onLeave(call: Call, { operation, doubt }: MethodInvocation): void {
    if (operation === this.operation) return;
    if (doubt?.exists) for (const watcher of this.operation?.watchers ?? []) watcher.raise();
    // Its key was another caller's, so a repeat of this call would send a different one.
    if (operation?.keys) call.report(UNSAFE_WRITES, 1);
  }

  end(): void {
    if (this.operation?.state === 'running') this.operation.finish(true);
  }

  /** Keeps the call's rejection from ending the process, should nobody be listening. */
  markHandled(): void {
    this.promise?.catch(ignore);
  }
}
