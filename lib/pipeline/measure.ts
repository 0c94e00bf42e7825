import type { Call, Invocation } from '../core/call.js';
import { isResilienceError } from '../core/errors.js';
import type { Next } from '../core/policy.js';
import type { CallOutcome, MethodStats } from '../core/stats.js';

function failureOutcome({ invocation, cancellation }: Call, error: unknown): CallOutcome {
  if (isResilienceError(error, 'TIMEOUT')) return 'timeout';
  if (cancellation) return 'cancelled';
  if (invocation.answeredBy === 'replay') return 'replayed';
  const outcomes = {
    transient: 'failure',
    bug: 'failure',
    permanent: 'refused',
    shed: 'rejected',
    cancelled: 'cancelled',
  } as const;
  return outcomes[invocation.site.host.recognise(error) ?? 'transient'];
}

function successOutcome({ answeredBy }: Invocation): CallOutcome {
  if (answeredBy === undefined) return 'success';
  return answeredBy === 'replay' ? 'replayed' : 'degraded';
}

/** Wraps a chain so that its calls are counted, and awaited by a shutdown. */
export function measure(stats: MethodStats, next: Next): Next {
  const finish = (invocation: Invocation, startedAt: number, outcome: CallOutcome): void => {
    const { host, label } = invocation.site;
    stats.calls[outcome]++;
    if (host.finishedCalls.size > 0) {
      host.finishedCalls.notify({ method: label, outcome, durationMs: invocation.now - startedAt });
    }
    host.workEnded();
  };

  return (call) => {
    const { invocation } = call;
    const startedAt = invocation.now;
    invocation.site.host.workBegan();
    return next(call).then(
      (value) => {
        finish(invocation, startedAt, successOutcome(invocation));
        return value;
      },
      (error: unknown) => {
        finish(invocation, startedAt, failureOutcome(call, error));
        throw error;
      },
    );
  };
}
