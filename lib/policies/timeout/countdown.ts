import { ResilienceTimeoutError } from '../../classify/errors.js';
import {
  backgroundTimer,
  type Call,
  createHooks,
  type Fork,
  type PolicyEvent,
  proceed,
  TIMED_OUT,
  withoutStack,
} from '../../contract/index.js';
import type { TimerHandle, TimerList } from '../../support/time/timer-list.js';

/** What a countdown needs of its policy. */
interface Timeout {
  readonly name: string;
  readonly kind: 'attempt' | 'total';
  learn(startedAt: number, time: number, timedOut: boolean): void;
  noteFailure(call: Call, startedAt: number, error: unknown): void;
}

export interface TimeoutEvent extends PolicyEvent {
  readonly type: 'timeout';
  readonly kind: 'attempt' | 'total' | 'idle';
  readonly timeoutMs: number;
}

/** One call under one timeout. */
export class Countdown {
  readonly fork: Fork;
  readonly startedAt: number;
  readonly timer: TimerHandle;
  /** The limit that has run out, if one has. */
  expiredMs: number | undefined;
  onEnd: (() => void) | undefined;

  constructor(
    call: Call,
    readonly timers: TimerList,
    readonly timeout: Timeout,
  ) {
    this.startedAt = call.now;
    this.fork = call.fork(timers.durationMs);
    this.timer = timers.start(this.startedAt, expire, this);
  }
}

export function expire(countdown: Countdown, timeoutMs = countdown.timers.durationMs): void {
  const { fork, timeout } = countdown;
  if (fork.committed || (fork.cancellation && !fork.cancellation.shallow)) return;
  const errorFor = ({ started }: Call): ResilienceTimeoutError =>
    withoutStack(() => new ResilienceTimeoutError(timeout.name, timeoutMs, started));
  const reason = errorFor(fork);
  // `started` speaks of the method that is being called, which may still have been queued.
  const reasonFor = (call: Call): unknown =>
    reason.started && !call.started ? errorFor(call) : reason;
  const cancellation = { reason, reasonFor, timeoutMs };
  countdown.expiredMs = timeoutMs;
  fork.report(TIMED_OUT, cancellation);
  fork.cancel(cancellation);
}

const lateHooks = createHooks<{ fork: Fork; timer: NodeJS.Timeout }>({
  onEnd(_call, { fork, timer }) {
    if (fork.isBusy) return;
    clearTimeout(timer);
    fork.end();
  },
});

/** The client has gone, but the calls that the method made still have this deadline. */
function outlastCaller(countdown: Countdown, error: unknown): Promise<unknown> {
  const { fork, startedAt, timers } = countdown;
  const timer = backgroundTimer(startedAt + timers.durationMs - fork.now, () => {
    expire(countdown);
  });
  return proceed(fork.admit(lateHooks, { fork, timer }), () => Promise.reject(error));
}

export const timeoutHooks = createHooks<Countdown>({
  onSuccess(call, { fork, timers, timer, timeout, startedAt, onEnd }) {
    timers.stop(timer);
    onEnd?.();
    fork.end();
    timeout.learn(startedAt, call.now, false);
  },
  onFailure(call, countdown, error) {
    const { fork, timers, timer, timeout, startedAt, expiredMs, onEnd } = countdown;
    timers.stop(timer);
    onEnd?.();
    timeout.noteFailure(call, startedAt, error);
    if (call.cancellation?.shallow && fork.isBusy) return outlastCaller(countdown, error);
    fork.end();
    if (expiredMs === undefined) return undefined;
    timeout.learn(startedAt, call.now, true);
    // Emitted here rather than from the timer, so that listeners run in the caller's context.
    const { name: policy, kind } = timeout;
    call.emit<TimeoutEvent>({ type: 'timeout', policy, kind, timeoutMs: expiredMs });
    return undefined;
  },
});
