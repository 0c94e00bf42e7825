import { isObservable, Observable, of } from 'rxjs';
import { Call, Invocation, type Site, type Work } from './call.js';
import { follow } from './caller-signal.js';
import { scopes } from './context.js';
import { abortError } from './errors.js';
import type { Next } from './policy.js';
import { binding, Scope, surrounding } from './scope.js';
import { Stream } from './stream.js';

/** Places an invocation below the running call or request, and returns the scope that binds it. */
function enter(invocation: Invocation): Scope | undefined {
  const { site } = invocation;
  const current = scopes.getStore();
  const around = surrounding(current);
  if (around?.call) {
    const enclosing = around.call.invocation;
    invocation.inbound = enclosing.inbound;
    invocation.priority = enclosing.priority;
    invocation.operation = enclosing.operation ??= {};
  } else if (around?.inbound) {
    const { inbound } = around;
    invocation.inbound = inbound;
    if (inbound.enter(site.isHandler)) invocation.route = inbound;
  }
  if (site.priority) invocation.priority = site.priority;
  return binding(current);
}

function firstCall(invocation: Invocation, scope: Scope | undefined, work: Work): Call {
  return new Call(invocation, scope, invocation.site.host.interpose?.(work) ?? work);
}

/** Sends one call down a chain. */
export function invoke(
  run: Next,
  invocation: Invocation,
  work: Work,
  signal?: AbortSignal,
): Promise<unknown> {
  const parent = enter(invocation);
  if (!signal) return run(firstCall(invocation, parent, work));

  const scope = new Scope(parent);
  const unfollow = follow(signal, scope);
  return run(firstCall(invocation, scope, work)).finally(() => {
    invocation.afterOutput(() => {
      unfollow();
      scope.end();
    });
  });
}

/** Sends one call down a chain for each subscription. */
export function observe(
  run: Next,
  site: Site,
  target: unknown,
  args: readonly unknown[],
  work: Work,
  signal?: AbortSignal,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const invocation = new Invocation(site, target, args);
    const stream = (invocation.stream = new Stream(subscriber));
    const scope = new Scope(enter(invocation));
    const unfollow = signal && follow(signal, scope);
    let answered = false;

    subscriber.add(() => {
      if (!stream.flowing && !answered) scope.cancel({ reason: abortError('Unsubscribed') });
      stream.close();
      unfollow?.();
      scope.end();
    });
    run(firstCall(invocation, scope, work)).then(
      (result) => {
        answered = true;
        // No source flows when a fallback's value or a replay is the answer.
        if (!stream.flowing) (isObservable(result) ? result : of(result)).subscribe(subscriber);
      },
      (error: unknown) => {
        answered = true;
        stream.error(error);
      },
    );
  });
}
