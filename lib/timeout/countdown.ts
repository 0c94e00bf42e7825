import type { Call } from '../core/call.js';
import { backgroundTimer } from '../core/clock.js';
import { ResilienceTimeoutError, withoutStack } from '../core/errors.js';
import type { Passage } from '../core/passage.js';
import type { Scope } from '../core/scope.js';
import type { TimerHandle, TimerList } from '../core/timer-list.js';

interface Timeout {
  readonly name: string;
  readonly kind: 'attempt' | 'total';
  learn(startedAt: number, time: number, timedOut: boolean): void;
}

function expire(countdown: Countdown): void {
  countdown.expire();
}

/** One call under one timeout. */
export class Countdown implements Passage {
  readonly call: Call;
  private readonly scope: Scope;
  private readonly startedAt: number;
  private readonly timer: TimerHandle;
  private expired = false;

  constructor(
    call: Call,
    private readonly timers: TimerList,
    private readonly timeout: Timeout,
  ) {
    this.startedAt = call.invocation.now;
    this.scope = call.newScope(this.startedAt + timers.durationMs);
    this.call = call.derive(this.scope);
    this.timer = timers.start(this.startedAt, expire, this);
  }

  expire(): void {
    const { invocation } = this.call;
    if (this.scope.cancellation || invocation.stream?.flowing) return;
    const ms = this.timers.durationMs;
    this.expired = true;
    this.scope.cancel({
      reason: withoutStack(
        () => new ResilienceTimeoutError(this.timeout.name, ms, invocation.started),
      ),
      timeout: { ms, of: invocation },
    });
  }

  succeeded(): void {
    this.stop();
    this.timeout.learn(this.startedAt, this.call.invocation.now, false);
  }

  failed(): undefined {
    const { invocation } = this.call;
    if (invocation.interruption && this.scope.hasChildren) {
      this.outlastCaller();
      return;
    }
    this.stop();
    if (!this.expired) return;
    const { name, kind } = this.timeout;
    this.timeout.learn(this.startedAt, invocation.now, true);
    // Emitted here rather than from the timer, so that listeners run in the caller's context.
    invocation.emit({ type: 'timeout', policy: name, kind, timeoutMs: this.timers.durationMs });
  }

  /** The client has gone, but the calls that the method made still have this deadline. */
  private outlastCaller(): void {
    const { scope, call } = this;
    this.timers.stop(this.timer);
    const timer = backgroundTimer(scope.ownDeadline - call.invocation.now, () => {
      this.expire();
    });
    void call.lingering?.then(() => {
      if (scope.hasChildren) return;
      clearTimeout(timer);
      scope.end();
    });
  }

  private stop(): void {
    this.timers.stop(this.timer);
    this.scope.end();
  }
}
