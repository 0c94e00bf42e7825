import { type Call, heldBy } from '../core/call.js';
import { parse } from '../core/options.js';
import type { Passage, Step } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import { watchForStalls } from '../core/stalls.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { Breaker, type Probe } from './breaker.js';
import {
  type CircuitBreakerOptions,
  circuitBreakerProblem,
  circuitBreakerSchema,
  type CircuitBreakerSettings,
} from './circuit-breaker.options.js';
import { judge, type RecordIf, slowness } from './verdict.js';

/** Stops calling a dependency that keeps failing, and probes until it is back. */
export class CircuitBreakerPolicy extends StatefulPolicy<CircuitBreakerSettings, Breaker> {
  constructor(options: CircuitBreakerOptions = {}) {
    super(
      parse(circuitBreakerSchema, options, 'CircuitBreakerPolicy', circuitBreakerProblem),
      Breaker,
    );
  }

  protected guard(breaker: Breaker, call: Call, next: Next): Step {
    call.invocation.gate = breaker;
    watchForStalls(call.invocation.now);
    if (breaker.phase !== 'closed') return this.probe(breaker, call, next);
    // A later attempt must not be timed from the start of the first.
    const attempt = call.startedAt === undefined ? call : call.derive();
    return new CountedAttempt(attempt, breaker, this.settings.recordIf);
  }

  /** Every breaker that is kept is open, and that says nothing of this partition. */
  protected withoutRoom(call: Call, next: Next): Step {
    return next(call);
  }

  private probe(breaker: Breaker, call: Call, next: Next): Promise<unknown> {
    const callersProbe = heldBy(call, breaker) as Probe | undefined;
    if (callersProbe?.epoch === breaker.epoch) return next(call);

    const probe = breaker.tryProbe(call.invocation.now);
    return probe ? this.runProbe(probe, call, next) : breaker.refuse(call);
  }

  protected runProbe(probe: Probe, call: Call, next: Next): Promise<unknown> {
    const breaker = probe.owner;
    const attempt = call.derive();
    attempt.hold = probe;
    return next(attempt).then(
      (value) => {
        breaker.finishProbe(probe, slowness(breaker, attempt));
        return value;
      },
      (error: unknown) => {
        breaker.finishProbe(probe, judge(breaker, attempt, error, this.settings.recordIf));
        throw error;
      },
    );
  }
}

class CountedAttempt implements Passage {
  private readonly epoch: number;

  constructor(
    readonly call: Call,
    private readonly breaker: Breaker,
    private readonly recordIf: RecordIf,
  ) {
    this.epoch = breaker.epoch;
  }

  succeeded(): void {
    const { breaker, call } = this;
    breaker.record(this.epoch, slowness(breaker, call), call.invocation.now);
  }

  failed(error: unknown): undefined {
    const { breaker, call } = this;
    const verdict = judge(breaker, call, error, this.recordIf);
    if (verdict !== undefined) breaker.record(this.epoch, verdict, call.invocation.now);
  }
}
