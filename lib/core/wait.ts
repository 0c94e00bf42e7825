import type { Call } from './call.js';
import { Scope } from './scope.js';

type Cleanup = () => void;

/**
 * The one way for a policy to wait: it rejects as soon as the call is cancelled. What `start`
 * returns runs once when the wait is over, however it ended.
 */
export function waitFor<T>(
  call: Call,
  start: (resolve: (value: T) => void, reject: (error: unknown) => void) => Cleanup | undefined,
): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    const scope = new Scope(call.scope);
    const wait: { over: boolean; cleanup?: Cleanup } = { over: false };
    const finish = <V>(settle: (value: V) => void, value: V): void => {
      if (wait.over) return;
      wait.over = true;
      scope.end();
      wait.cleanup?.();
      call.invocation.tick();
      settle(value);
    };
    const fail = (error: unknown): void => {
      finish(reject, error);
    };
    const failIfCancelled = (): void => {
      if (scope.cancellation) fail(call.cancelledError(scope.cancellation));
    };

    scope.onCancel = failIfCancelled;
    failIfCancelled();
    if (scope.cancellation) return;
    try {
      wait.cleanup = start((value) => {
        finish(resolve, value);
      }, fail);
    } catch (error) {
      fail(error);
    }
    if (wait.over) wait.cleanup?.();
  });
}

/** Waits for a promise that knows nothing of cancellation. */
export function unlessCancelled<T>(call: Call, start: () => T | PromiseLike<T>): Promise<T> {
  return waitFor<T>(call, (resolve, reject) => {
    Promise.resolve(start()).then(resolve, reject);
    return undefined;
  });
}

/** Resolves with true after `ms`, or with false once `interrupt` or a shutdown cuts it short. */
export function sleep(
  call: Call,
  ms: number,
  interrupt?: (wake: () => void) => Cleanup | undefined,
): Promise<boolean> {
  const { host } = call.invocation.site;
  return waitFor<boolean>(call, (resolve) => {
    if (host.stopped || ms <= 0) {
      resolve(!host.stopped);
      return undefined;
    }
    const wake = (): void => {
      resolve(false);
    };
    const timer = setTimeout(resolve, ms, true);
    const cleanups = [host.stop.add(wake), interrupt?.(wake)];
    return () => {
      clearTimeout(timer);
      for (const cleanup of cleanups) cleanup?.();
    };
  });
}
