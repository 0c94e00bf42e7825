import { abortError, ResilienceConfigError } from '../classify/errors.js';
import { unwind } from '../core/admission.js';
import type { Admitted, CallNode } from '../core/call.js';
import type { Call } from '../core/contract.js';
import { Run } from '../core/run.js';
import { Stream } from '../core/stream.js';
import { reasonOf } from '../core/wait.js';
import { asSeenBy } from './client.js';
import { ContextScope, invocationOf } from './context-scope.js';
import type { Doubt } from './doubt.js';
import type { MethodInvocation } from './method-invocation.js';
import { CIRCUIT, EXCLUSIVE, MAY_HAVE_ACTED, READS_ONLY, REPORTS_EFFECTS } from './shared-keys.js';

/** The refusal of work that has become pointless while its call waited. */
function refusalOf(call: CallNode, standsIn: boolean): Promise<never> | undefined {
  const { cancellation } = call;
  if (cancellation) return Promise.reject(reasonOf(cancellation, call));
  const circuit = standsIn ? undefined : call.reported(CIRCUIT);
  if (circuit?.phase === 'open' && circuit.state === 'open') return circuit.reject(call);
  // A hedge may inherit the winner's slot before it hears that it has lost.
  return call.committed ? Promise.reject(abortError('Already answered')) : undefined;
}

export function attempt(
  call: CallNode,
  inner: Admitted | undefined,
  onAnswer: (() => void) | undefined,
): Promise<unknown> {
  const refusal = refusalOf(call, onAnswer !== undefined);
  if (refusal) return unwind(refusal, inner);
  const { site, operation } = invocationOf(call);
  const entersScope = site.needsContext !== false || !!(call.scope ?? call.outer ?? operation);
  return new Attempt(call, onAnswer).start(entersScope, inner);
}

/** One run of a method, as its statistics, its operation and its response see it. */
class Attempt extends Run {
  declare protected readonly scope: ContextScope;
  private readonly watchers: readonly Doubt[] | undefined;
  /** The call around this one, if it must know whether this had an effect. */
  private readonly asker: CallNode | undefined;

  constructor(call: CallNode, onAnswer: (() => void) | undefined) {
    super(call, new ContextScope(call.scope, Infinity, call.invocation), onAnswer);
    const { operation, tenantSource } = invocationOf(call);
    this.scope.operation = operation;
    this.scope.tenantSource = tenantSource;
    this.scope.standsIn = onAnswer !== undefined;
    if (call.get(REPORTS_EFFECTS) && !onAnswer && !call.get(READS_ONLY))
      this.asker = call.enclosing;
    this.asker?.report(MAY_HAVE_ACTED, 1);
    if (!operation?.watchers.length || call.get(READS_ONLY)) return;
    this.watchers = operation.watchers;
    for (const doubt of this.watchers) doubt.attemptBegan();
  }

  protected onUnexpectedObservable(): void {
    const invocation = invocationOf(this.call);
    invocation.mistakenForPromise = !invocation.site.isHandler;
  }

  protected openStream(): Stream {
    checkMayStream(this.call);
    return Stream.deferred();
  }

  protected beforeAnswer(failed: boolean, outcome: unknown): unknown {
    const { call, scope, watchers } = this;
    const { site, inbound, answers, now } = invocationOf(call);
    if (site.stats && !this.onAnswer) {
      site.stats.attempts++;
      site.stats.latency.record(now - this.startedAt, now);
    }
    const { finishedAttempts } = site.services;
    if (finishedAttempts.size > 0 && !this.onAnswer) {
      const failure = failed
        ? { error: outcome, kind: site.services.recognise(outcome) ?? 'transient' }
        : undefined;
      finishedAttempts.notify({
        method: site.label,
        durationMs: now - this.startedAt,
        at: now,
        failure,
      });
    }
    if (!failed) {
      if (watchers) for (const doubt of watchers) doubt.attemptEnded();
      return outcome;
    }

    const wasCut = call.cancellation !== undefined;
    const error = wasCut ? outcome : asSeenBy(inbound?.client, outcome);
    scope.hasFailed = true;
    if (this.asker && !wasCut && !site.services.isUncertain(error))
      this.asker.report(MAY_HAVE_ACTED, -1);
    if (scope.operation) scope.operation.stragglersUntil ??= now;
    for (const doubt of watchers ?? []) doubt.attemptEnded({ error, wasCut });
    // A callback of this attempt may yet answer. If no other runs beside it, that answer counts.
    if (answers && !call.reported(EXCLUSIVE)) inbound?.writer?.dropLateWrites(call);
    else if (answers || wasCut) inbound?.writer?.dropLateWrites();
    return error;
  }
}

/** Throws if the method may not return an Observable, as its caller was given a promise. */
export function checkMayStream(call: Call): void {
  const invocation = invocationOf(call);
  if (!invocation.stream && !invocation.site.isHandler) throw undeclaredObservable(invocation);
}

/** Its caller probably expects an Observable and awaits nothing, so the error is logged too. */
export function undeclaredObservable(invocation: MethodInvocation): Error {
  const { label, services } = invocation.site;
  const error = new ResilienceConfigError(
    label,
    'it returned an Observable but is not declared to. Annotate the method `: Observable<T>`, ' +
      'with Observable imported as a value (not `import type`), or return firstValueFrom(…).',
  );
  invocation.markHandled();
  services.log.warnOnce(error.message);
  return error;
}
