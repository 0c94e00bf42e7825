import { CIRCUIT } from '../context/index.js';
import { timeWait } from '../context/index.js';
import type { Call } from '../core/index.js';

type Cleanup = () => void;

/** Puts a waiter in a queue, and returns the function that leaves it; nothing if there is no room. */
export type Join<T> = (admit: (value: T | undefined) => void) => Cleanup | undefined;

/** Waits for a promise that knows nothing of cancellation. */
export function unlessCancelled<T>(call: Call, start: () => T | PromiseLike<T>): Promise<T> {
  return call.wait<T>((resolve, reject) => {
    Promise.resolve(start()).then(resolve, reject);
    return undefined;
  });
}

/** Waits in a queue. Gives nothing if there is no room, after `limitMs`, and at a shutdown. */
export function queueUp<T>(
  call: Call,
  limitMs: number | undefined,
  join: Join<T>,
): Promise<T | undefined> {
  return timeWait(call, waitFor(call, limitMs, join));
}

function waitFor<T>(
  call: Call,
  limitMs: number | undefined,
  join: Join<T>,
): Promise<T | undefined> {
  const { services } = call;
  return call.wait<T | undefined>((resolve) => {
    const leave = services.stopped ? undefined : join(resolve);
    if (!leave) {
      resolve(undefined);
      return undefined;
    }
    const timer = limitMs === undefined ? undefined : setTimeout(resolve, limitMs, undefined);
    const stopListening = services.stop.add(resolve);
    return () => {
      leave();
      clearTimeout(timer);
      stopListening();
    };
  });
}

/** Makes a waiter leave its queue, unadmitted, when the method's breaker opens. */
export function whileClosed<T>(call: Call, join: Join<T>): Join<T> {
  const circuit = call.reported(CIRCUIT);
  if (!circuit) return join;
  return (admit) => {
    const leave = join(admit);
    if (!leave) return undefined;
    const stopListening = circuit.onOpen(() => {
      admit(undefined);
    });
    return () => {
      leave();
      stopListening();
    };
  };
}

/** The breaker's refusal, if that is why a waiter was not admitted. */
export function rejectedByBreaker(call: Call): Promise<never> | undefined {
  const circuit = call.reported(CIRCUIT);
  return circuit?.state === 'open' ? circuit.reject(call) : undefined;
}

/** Resolves with true after `ms`, or with false once `interrupt` or a shutdown cuts it short. */
export async function sleep(
  call: Call,
  ms: number,
  interrupt?: (wake: () => void) => Cleanup | undefined,
): Promise<boolean> {
  const slept = await waitFor<boolean>(call, undefined, (finish) => {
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
