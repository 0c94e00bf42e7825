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

/**
 * Waits in a queue. `join` returns the function that leaves it, or nothing if there is no room.
 * Resolves with nothing then, after `limitMs`, and when the application shuts down.
 */
export function queueUp<T>(
  call: Call,
  limitMs: number | undefined,
  join: (admit: (value: T | undefined) => void) => Cleanup | undefined,
): Promise<T | undefined> {
  const { host } = call.invocation.site;
  return waitFor<T | undefined>(call, (resolve) => {
    const leave = host.stopped ? undefined : join(resolve);
    if (!leave) {
      resolve(undefined);
      return undefined;
    }
    const timer = limitMs === undefined ? undefined : setTimeout(resolve, limitMs, undefined);
    const stopListening = host.stop.add(resolve);
    return () => {
      leave();
      clearTimeout(timer);
      stopListening();
    };
  });
}

/** Resolves with true after `ms`, or with false once `interrupt` or a shutdown cuts it short. */
export async function sleep(
  call: Call,
  ms: number,
  interrupt?: (wake: () => void) => Cleanup | undefined,
): Promise<boolean> {
  const slept = await queueUp<boolean>(call, undefined, (finish) => {
    if (ms <= 0) {
      finish(true);
      return undefined;
    }
    const timer = setTimeout(finish, ms, true);
    const stopListening = interrupt?.(() => {
      finish(false);
    });
    return () => {
      clearTimeout(timer);
      stopListening?.();
    };
  });
  return slept ?? false;
}
