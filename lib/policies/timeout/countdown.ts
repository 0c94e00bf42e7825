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
export interface Countdown {
  readonly fork: Fork;
  readonly timers: TimerList;
  readonly timeout: Timeout;
  readonly startedAt: number;
  timer: TimerHandle | undefined;
  /** The limit that has run out, if one has. */
  expiredMs: number | undefined;
  onEnd: (() => void) | undefined;
}

export function startCountdown(call: Call, timers: TimerList, timeout: Timeout): Countdown {
  const { now: startedAt } = call;
  const fork = call.fork(timers.durationMs);
  const countdown: Countdown = {
    fork,
    timers,
    timeout,
    startedAt,
    timer: undefined,
    expiredMs: undefined,
    onEnd: undefined,
  };
  countdown.timer = timers.start(startedAt, expire, countdown);
  return countdown;
}

function stop({ timers, timer, onEnd }: Countdown): void {
  if (timer !== undefined) timers.stop(timer);
  onEnd?.();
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
  onSuccess(call, countdown) {
    const { fork, timeout, startedAt } = countdown;
    stop(countdown);
    fork.end();
    timeout.learn(startedAt, call.now, false);
  },
  onFailure(call, countdown, error) {
    const { fork, timeout, startedAt, expiredMs } = countdown;
    stop(countdown);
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
