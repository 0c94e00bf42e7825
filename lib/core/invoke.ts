import { isObservable, Observable, of } from 'rxjs';
import { Call, Invocation, type Site, type Work } from './call.js';
import { follow } from './caller-signal.js';
import { applicationIn, scopes } from './context.js';
import { abortError } from './errors.js';
import { Operation } from './operation.js';
import type { Next } from './policy.js';
import { binding, inForce, Scope, surrounding } from './scope.js';
import { Stream } from './stream.js';
import { tenantSourceIn } from './tenant.js';

/** Places an invocation below the running call or request, and returns the scope that binds it. */
function enter(invocation: Invocation): Scope | undefined {
  const { site } = invocation;
  const context = scopes.getStore();
  let scope = inForce(context);
  const around = surrounding(scope);
  invocation.operation = Operation.below(context, invocation);
  invocation.tenantSource = tenantSourceIn(context);
  invocation.application = site.host.providerOf ? site.host : applicationIn(around);
  if (around?.call) {
    const enclosing = around.call.invocation;
    invocation.inbound = enclosing.inbound;
    invocation.priority = enclosing.priority;
  } else if (scope && around?.inbound) {
    const inbound = (invocation.inbound = around.inbound);
    invocation.answers = inbound.enter(site.isHandler);
    scope = (!site.isDetached && inbound.client?.bind(around, invocation)) || binding(scope);
  }
  if (site.priority) invocation.priority = site.priority;
  return scope;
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
  if (!signal) return (invocation.promise = run(firstCall(invocation, parent, work)));

  const scope = new Scope(parent, Infinity, invocation);
  const unfollow = follow(signal, scope);
  return (invocation.promise = run(firstCall(invocation, scope, work)).finally(() => {
    invocation.afterOutput(() => {
      unfollow();
      scope.end();
    });
  }));
}

/** Nest unsubscribes from a handler when its client leaves, which ends no call below it. */
function unsubscribe(invocation: Invocation, scope: Scope): void {
  const reason = invocation.client?.reason('disconnect') ?? abortError('Unsubscribed');
  const { cancelOn = invocation.site.host.cancelOn } = invocation.site;
  const reachesBelow = !invocation.answers || (invocation.client && cancelOn.disconnect);
  if (reachesBelow) scope.cancel({ reason });
  else scope.interrupt({ reason });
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
    const scope = new Scope(enter(invocation), Infinity, invocation);
    const unfollow = signal && follow(signal, scope);
    let answered = false;

    subscriber.add(() => {
      if (!stream.flowing && !answered) unsubscribe(invocation, scope);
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
