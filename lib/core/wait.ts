import type { Call, Cancellation, WaitStart } from './contract.js';
import type { Scope } from './scope.js';

/** What a call rejects with once it is cancelled. */
export function reasonOf({ reason, reasonFor }: Cancellation, call: Call): unknown {
  return reasonFor ? reasonFor(call) : reason;
}

/** Waits in a scope of its own, whose cancellation ends the wait. */
export function waitIn<T>(scope: Scope, call: Call, start: WaitStart<T>): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    const wait: { isOver?: true; cleanup?: () => void } = {};
    const settler =
      <V>(settle: (value: V) => void) =>
      (value: V): void => {
        if (wait.isOver) return;
        wait.isOver = true;
        scope.end();
        wait.cleanup?.();
        call.tick();
        settle(value);
      };
    const fail = settler(reject);
    scope.watcher = {
      onCancel: (cancellation) => {
        fail(reasonOf(cancellation, call));
      },
    };
    try {
      call.throwIfCancelled();
      wait.cleanup = start(settler(resolve), fail);
      if (wait.isOver) wait.cleanup?.();
    } catch (error) {
      fail(error);
    }
  });
}
