import { abortError, ResilienceConfigError } from '../classify/errors.js';
import { unwind } from '../core/admission.js';
import type { Admitted, CallNode } from '../core/call.js';
import type { Call } from '../core/contract.js';
import { Run, type RunHooks } from '../core/run.js';
import { Scope } from '../core/scope.js';
import { Stream } from '../core/stream.js';
import { reasonOf } from '../core/wait.js';
import { asSeenBy } from './client.js';
import { invocationOf, notesOf, ScopeNotes } from './context-scope.js';
import { Effects } from './effects.js';
import type { MethodInvocation } from './method-invocation.js';
import { CIRCUIT, EXCLUSIVE } from './shared-keys.js';

/** The refusal of work that has become pointless while its call waited. */
function refusalOf(call: CallNode, standsIn: boolean): Promise<never> | undefined {
  const { cancellation } = call;
  if (cancellation !== undefined) return Promise.reject(reasonOf(cancellation, call));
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
  const standsIn = onAnswer !== undefined;
  const refusal = refusalOf(call, standsIn);
  if (refusal !== undefined) return unwind(refusal, inner);
  const { site, operation, tenantSource } = invocationOf(call);
  const scope = new Scope(call.scope, Infinity, call.invocation);
  const effects = Effects.watch(call, operation, standsIn);
  if ((operation ?? tenantSource ?? effects) !== undefined) {
    const notes = (scope.notes = new ScopeNotes(tenantSource, operation));
    notes.standsIn = standsIn;
    notes.effects = effects;
  }
  const entersScope = site.needsContext !== false || !!(scope.parent ?? call.outer ?? operation);
  return new Run(call, scope, inner, hooks, onAnswer).start(entersScope);
}

const hooks: RunHooks = {
  beforeAnswer(run, failed, outcome) {
    const notes = notesOf(run.scope);
    if (run.onAnswer === undefined) count(run, failed, outcome);
    const given = failed ? noteFailure(run.call, notes, outcome) : outcome;
    if (!failed) notes?.effects?.succeeded();
    // A socket may keep the scope for good.
    if (notes !== undefined) notes.effects = undefined;
    return given;
  },
  onUnexpectedObservable(call) {
    const invocation = invocationOf(call);
    invocation.mistakenForPromise = !invocation.site.isHandler;
  },
  openStream(call) {
    checkMayStream(call);
    return Stream.deferred();
  },
};

function count({ call, startedAt }: Run, failed: boolean, error: unknown): void {
  const { site, now } = invocationOf(call);
  const { stats, services, label } = site;
  const durationMs = now - startedAt;
  if (stats !== undefined) {
    stats.attempts++;
    stats.latency.record(durationMs, now);
  }
  if (services.finishedAttempts.size === 0) return;
  const failure = failed ? { error, kind: services.recognise(error) ?? 'transient' } : undefined;
  services.finishedAttempts.notify({ method: label, durationMs, at: now, failure });
}

/** Gives the error as this call's own client should see it. */
function noteFailure(call: CallNode, notes: ScopeNotes | undefined, thrown: unknown): unknown {
  const { inbound, answers, now } = invocationOf(call);
  const wasCut = call.cancellation !== undefined;
  const error = wasCut ? thrown : asSeenBy(inbound?.client, thrown);
  if (notes) notes.hasFailed = true;
  if (notes?.operation) notes.operation.stragglersUntil ??= now;
  notes?.effects?.failed(call, error, wasCut);
  // A callback of this attempt may yet answer. If no other runs beside it, that answer counts.
  if (answers && !call.reported(EXCLUSIVE)) inbound?.writer?.dropLateWrites(call);
  else if (answers || wasCut) inbound?.writer?.dropLateWrites();
  return error;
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
