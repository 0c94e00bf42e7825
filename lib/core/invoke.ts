import { isObservable, Observable, of } from 'rxjs';
import type { CallNode } from './call.js';
import { follow } from './caller-signal.js';
import type { Next } from './contract.js';
import { Scope } from './scope.js';
import { Stream } from './stream.js';

/** Sends a call down a chain. `signal` cancels it. */
export function invoke(run: Next, call: CallNode, signal?: AbortSignal): Promise<unknown> {
  if (signal === undefined) return run(call);
  const scope = new Scope(call.scope, Infinity, call.invocation);
  const unfollow = follow(signal, scope);
  const release = (): void => {
    unfollow();
    scope.end();
  };
  return run(call.copy(scope)).finally(() => {
    if (call.committed) call.invocation.stream?.onClose(release);
    else release();
  });
}

/** Sends a new call down a chain for each subscription. */
export function observe(
  run: Next,
  begin: () => CallNode,
  signal?: AbortSignal,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const call = begin();
    const { invocation } = call;
    const stream = (invocation.stream = new Stream(subscriber));
    const scope = new Scope(call.scope, Infinity, invocation);
    const unfollow = signal && follow(signal, scope);
    let answered = false;

    subscriber.add(() => {
      if (!stream.flowing && !answered) scope.cancel(invocation.unsubscription());
      stream.close();
      unfollow?.();
      scope.end();
    });
    run(call.copy(scope)).then(
      (result) => {
        answered = true;
        // No source flows when a policy has answered with a value of its own.
        if (!stream.flowing) (isObservable(result) ? result : of(result)).subscribe(subscriber);
      },
      (error: unknown) => {
        answered = true;
        stream.error(error);
      },
    );
  });
}
