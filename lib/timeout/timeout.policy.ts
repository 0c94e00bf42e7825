import type { Call } from '../core/call.js';
import { ResilienceTimeoutError, withoutStack } from '../core/errors.js';
import { type Duration, duration, name, options, parse } from '../core/options.js';
import { CANCELLABLE, type Next, type Policy } from '../core/policy.js';
import { Scope } from '../core/scope.js';
import { TimerList } from '../core/timer-list.js';
import * as v from 'valibot';

const labelSchema = options({ name: v.optional(name, 'TimeoutPolicy') });

/** Cancels everything inside it once its time is up. */
export class TimeoutPolicy implements Policy {
  /** @internal */
  readonly [CANCELLABLE] = true;
  /** @internal */
  kind: 'attempt' | 'total' = 'attempt';
  private readonly name: string;
  private readonly timers: TimerList;

  constructor(limit: Duration, label: { name?: string } = {}) {
    this.name = parse(labelSchema, label, 'TimeoutPolicy').name;
    this.timers = new TimerList(parse(duration, limit, 'TimeoutPolicy'));
  }

  intercept(call: Call, next: Next): Promise<unknown> {
    const { invocation } = call;
    const { timers } = this;
    const timeoutMs = timers.durationMs;
    const scope = new Scope(call.scope, invocation.now + timeoutMs);
    let expired = false;
    const timer = timers.start(invocation.now, () => {
      if (scope.cancellation || invocation.stream?.flowing) return;
      expired = true;
      scope.cancel({
        reason: withoutStack(
          () => new ResilienceTimeoutError(this.name, timeoutMs, invocation.started),
        ),
        timeout: { ms: timeoutMs, of: invocation },
      });
    });

    return next(call.derive(scope)).then(
      (value) => {
        timers.stop(timer);
        scope.end();
        return value;
      },
      (error: unknown) => {
        timers.stop(timer);
        scope.end();
        // Emitted here rather than from the timer, so that listeners run in the caller's context.
        if (expired) {
          invocation.emit({ type: 'timeout', policy: this.name, kind: this.kind, timeoutMs });
        }
        throw error;
      },
    );
  }
}
