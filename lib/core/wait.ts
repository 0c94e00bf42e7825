import type { Call } from './call.js';
import type { Cancellation, Scope } from './scope.js';

type Cleanup = () => void;
type Start<T> = (
  resolve: (value: T) => void,
  reject: (error: unknown) => void,
) => Cleanup | undefined;

type Join<T> = (admit: (value: T | undefined) => void) => Cleanup | undefined;

class Wait<T> {
  private cleanup: Cleanup | undefined;
  private readonly scope: Scope;
  private over = false;

  constructor(
    private readonly call: Call,
    private readonly resolve: (value: T) => void,
    private readonly reject: (error: unknown) => void,
  ) {
    this.scope = call.newScope();
    this.scope.watcher = this;
  }

  begin(start: Start<T>): void {
    const { cancellation } = this.call;
    if (cancellation) {
      this.onCancel(cancellation);
      return;
    }
    try {
      this.cleanup = start(this.succeed.bind(this), this.fail.bind(this));
    } catch (error) {
      this.fail(error);
    }
    if (this.over) this.cleanup?.();
  }

  onCancel(cancellation: Cancellation): void {
    this.fail(this.call.cancelledError(cancellation));
  }

  private succeed(value: T): void {
    if (this.finish()) this.resolve(value);
  }

  private fail(error: unknown): void {
    if (this.finish()) this.reject(error);
  }

  private finish(): boolean {
    if (this.over) return false;
    this.over = true;
    this.scope.end();
    this.cleanup?.();
    this.call.invocation.tick();
    return true;
  }
}

/**
 * The one way for a policy to wait: it rejects as soon as the call is cancelled. What `start`
 * returns runs once when the wait is over, however it ended.
 */
export function waitFor<T>(call: Call, start: Start<T>): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    new Wait(call, resolve, reject).begin(start);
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
  join: Join<T>,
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

/** Makes a waiter leave its queue, unadmitted, when the method's breaker opens. */
export function whileClosed<T>({ invocation: { gate } }: Call, join: Join<T>): Join<T> {
  if (!gate) return join;
  return (admit) => {
    const leave = join(admit);
    if (!leave) return undefined;
    const stopListening = gate.onOpen(() => {
      admit(undefined);
    });
    return () => {
      leave();
      stopListening();
    };
  };
}

/** The breaker's refusal, if that is why a waiter was not admitted. */
export function refusedByBreaker(call: Call): Promise<never> | undefined {
  const { gate } = call.invocation;
  return gate?.state === 'open' ? gate.refuse(call) : undefined;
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
