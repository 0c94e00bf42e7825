import { type Call, heldBy } from '../core/call.js';
import { isIdempotencyError } from '../core/classify.js';
import { isResilienceError, withoutStack } from '../core/errors.js';
import { parse } from '../core/options.js';
import { named } from '../core/partitions.js';
import type { Next } from '../core/policy.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { Breaker, type Probe } from './breaker.js';
import {
  type CircuitBreakerOptions,
  circuitBreakerProblem,
  circuitBreakerSchema,
  type CircuitBreakerSettings,
} from './circuit-breaker.options.js';
import { CircuitOpenError } from './circuit-open.error.js';
import { FAILED, SLOW, SUCCEEDED, type Verdict } from './outcome-window.js';

/** Stops calling a dependency that keeps failing, and probes until it is back. */
export class CircuitBreakerPolicy extends StatefulPolicy<CircuitBreakerSettings, Breaker> {
  constructor(options: CircuitBreakerOptions = {}) {
    super(
      parse(circuitBreakerSchema, options, 'CircuitBreakerPolicy', circuitBreakerProblem),
      Breaker,
    );
  }

  protected guard(breaker: Breaker, call: Call, next: Next): Promise<unknown> {
    const { invocation } = call;
    invocation.gate = breaker;
    if (breaker.phase !== 'closed') return this.probe(breaker, call, next);

    const { epoch } = breaker;
    // A later attempt must not be timed from the start of the first.
    const attempt = call.startedAt === undefined ? call : call.derive();
    return next(attempt).then(
      (value) => {
        breaker.record(epoch, slowness(breaker, attempt), invocation.now);
        return value;
      },
      (error: unknown) => {
        const verdict = this.judge(breaker, attempt, error);
        if (verdict !== undefined) breaker.record(epoch, verdict, invocation.now);
        throw error;
      },
    );
  }

  private probe(breaker: Breaker, call: Call, next: Next): Promise<unknown> {
    const callersProbe = heldBy(call, breaker) as Probe | undefined;
    if (callersProbe?.epoch === breaker.epoch) return next(call);

    const probe = breaker.tryProbe(call.invocation.now);
    return probe ? this.runProbe(probe, call, next) : refuse(breaker, call);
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
        breaker.finishProbe(probe, this.judge(breaker, attempt, error));
        throw error;
      },
    );
  }

  /** What a failed attempt says of the dependency, if anything. */
  private judge(breaker: Breaker, attempt: Call, error: unknown): Verdict | undefined {
    const { startedAt, cancellation, invocation } = attempt;
    const { host } = invocation.site;
    const slow = slowness(breaker, attempt);
    const isFailure = (byDefault: boolean): boolean => {
      const { recordIf } = this.settings;
      return Boolean(
        (recordIf && host.ask('recordIf', () => recordIf(error) ?? false)) ?? byDefault,
      );
    };

    if (cancellation) {
      // An attempt that was left only a sliver of a shared timeout is not to blame.
      const { timeout } = cancellation;
      const hung =
        timeout && startedAt !== undefined && invocation.now - startedAt >= timeout.ms / 2;
      if (hung && isFailure(true)) return FAILED | slow;
      return slow === SLOW ? SLOW : undefined;
    }

    // Our own policies kept it from the dependency, whatever `recordIf` thinks.
    if (startedAt === undefined && isResilienceError(error)) return undefined;
    const kind = host.classify(error);
    if (kind === 'cancelled' || isIdempotencyError(error)) return undefined;
    if (isFailure(kind === 'transient')) return FAILED | slow;
    return startedAt === undefined || kind === 'bug' || kind === 'shed' ? undefined : slow;
  }
}

function slowness({ settings }: Breaker, { startedAt, invocation }: Call): Verdict {
  const limit = settings.slowCall?.duration;
  if (limit === undefined || startedAt === undefined) return SUCCEEDED;
  return invocation.now - startedAt > limit ? SLOW : SUCCEEDED;
}

export function refuse(breaker: Breaker, { invocation }: Call): Promise<never> {
  const { identity } = breaker;
  const retryAfterMs = breaker.retryAfterMs(invocation.now);
  invocation.emit({ type: 'circuit-rejected', ...named(identity) });
  return invocation.turnAway(
    withoutStack(() => new CircuitOpenError(identity.policy, retryAfterMs)),
  );
}
