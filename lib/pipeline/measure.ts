import { isCallersAbort } from '../classify/classify.js';
import type { Call, Invocation } from '../core/call.js';
import { isResilienceError } from '../core/errors.js';
import type { Passage } from '../core/passage.js';
import { SteppingPolicy } from '../core/policy.js';
import type { CallOutcome, MethodStats } from '../core/stats.js';

function failureOutcome({ invocation, cancellation }: Call, error: unknown): CallOutcome {
  if (isResilienceError(error, 'TIMEOUT')) return 'timeout';
  if (cancellation ?? isCallersAbort(error, invocation.args)) return 'cancelled';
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

class Measurement implements Passage {
  private readonly startedAt: number;

  constructor(
    readonly call: Call,
    private readonly stats: MethodStats,
  ) {
    this.startedAt = call.invocation.now;
    call.invocation.site.host.workBegan();
  }

  succeeded(): void {
    this.call.finish(false);
    this.finish(successOutcome(this.call.invocation));
  }

  failed(error: unknown): undefined {
    this.call.finish(true);
    this.finish(failureOutcome(this.call, error));
  }

  private finish(outcome: CallOutcome): void {
    const { site, now } = this.call.invocation;
    const { host, label } = site;
    this.stats.calls[outcome]++;
    if (host.finishedCalls.size > 0) {
      host.finishedCalls.notify({ method: label, outcome, durationMs: now - this.startedAt });
    }
    host.workEnded();
  }
}

/** The outermost link of a pipeline: its calls are counted, and awaited by a shutdown. */
export class Measure extends SteppingPolicy {
  constructor(private readonly stats: MethodStats) {
    super();
  }

  step(call: Call): Passage {
    return new Measurement(call, this.stats);
  }
}
