import { isCallersAbort } from '../classify/classify.js';
import { isResilienceError } from '../classify/errors.js';
import { createHooks } from '../core/admission.js';
import type { Call, Policy } from '../core/contract.js';
import type { CallOutcome } from '../support/stats/method-stats.js';
import { invocationOf } from './context-scope.js';
import type { MethodInvocation } from './method-invocation.js';
import { ANSWERED_BY } from './shared-keys.js';

function failureOutcome(call: Call, error: unknown): CallOutcome {
  if (isResilienceError(error, 'TIMEOUT')) return 'timeout';
  if (call.cancellation ?? isCallersAbort(error, call.args)) return 'cancelled';
  if (call.reported(ANSWERED_BY) === 'replay') return 'replayed';
  const outcomes = {
    transient: 'failure',
    bug: 'failure',
    permanent: 'refused',
    shed: 'rejected',
    cancelled: 'cancelled',
  } as const;
  return outcomes[call.services.recognise(error) ?? 'transient'];
}

function count({ site }: MethodInvocation, outcome: CallOutcome, durationMs: number): void {
  const { services, label, stats } = site;
  if (stats !== undefined) stats.calls[outcome]++;
  if (services.finishedCalls.size > 0)
    services.finishedCalls.notify({ method: label, outcome, durationMs });
}

function finish(
  invocation: MethodInvocation,
  outcome: CallOutcome | undefined,
  succeeded: boolean,
): void {
  invocation.operation?.finish(succeeded);
  invocation.promise = undefined;
  if (outcome) count(invocation, outcome, invocation.now - invocation.beganAt);
  invocation.site.services.workEnded();
}

const hooks = createHooks<MethodInvocation>({
  onSuccess(call, invocation) {
    const answeredBy = call.reported(ANSWERED_BY);
    const outcome = answeredBy === 'fallback' ? 'degraded' : answeredBy ? 'replayed' : 'success';
    finish(invocation, call.committed ? undefined : outcome, outcome !== 'degraded');
    if (!call.committed) return;
    // A stream is counted by how it ends, with the time to its first item.
    const durationMs = invocation.now - invocation.beganAt;
    call.onStreamEnd((failure) => {
      count(
        invocation,
        failure !== undefined ? failureOutcome(call, failure.error) : outcome,
        durationMs,
      );
    });
  },
  onFailure(call, invocation, error) {
    const outcome = failureOutcome(call, error);
    // A caller that was cut has stopped at its first `await`, and will not look at its other calls.
    if (call.cancellation) invocation.markHandled();
    // Nest would end the response as if it were whole.
    if (call.cancellation ?? outcome === 'timeout') invocation.route?.writer?.abortIfPartial();
    finish(invocation, outcome, false);
  },
});

/** The outermost link of every chain: its calls are counted, and awaited by a shutdown. */
export const measure: Policy = {
  cooperative: true,
  intercept(call) {
    call.services.workBegan();
    return call.admit(hooks, invocationOf(call));
  },
};

/** Times a wait for a slot or a turn, if anything listens. */
export function timeWait<T>(call: Call, wait: Promise<T>): Promise<T> {
  const { finishedWaits } = invocationOf(call).site.services;
  if (finishedWaits.size === 0) return wait;
  const { now: from, label: method } = call;
  return wait.finally(() => {
    finishedWaits.notify({ method, durationMs: call.now - from });
  });
}
