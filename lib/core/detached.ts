import { AsyncResource } from 'node:async_hooks';
import { types } from 'node:util';
import { isObservable, Observable } from 'rxjs';
import { detachedScope, scopes } from './context.js';
import { Scope } from './scope.js';

/** A root that passes only the tenant down, and only the labels of fallbacks up. */
function reportingScope(): Scope {
  const scope = new Scope(detachedScope());
  scope.detachedFrom = scopes.getStore();
  return scope;
}

/** As `detach`, for a method whose caller may use its result and must know if that is degraded. */
export function callDetached(method: () => unknown): unknown {
  const scope = reportingScope();
  const forgetCaller = (): void => {
    scope.detachedFrom = undefined;
  };
  let result: unknown;
  try {
    result = scopes.run(scope, method);
  } finally {
    if (!types.isPromise(result)) forgetCaller();
  }
  if (types.isPromise(result)) return result.finally(forgetCaller);
  return isObservable(result) ? subscribedDetached(result) : result;
}

function subscribedDetached(source: Observable<unknown>): Observable<unknown> {
  return new Observable((subscriber) => {
    const scope = reportingScope();
    subscriber.add(() => (scope.detachedFrom = undefined));
    // The subscriber's own operators stay in its own call.
    const observer = {
      next: AsyncResource.bind(subscriber.next.bind(subscriber)),
      error: AsyncResource.bind(subscriber.error.bind(subscriber)),
      complete: AsyncResource.bind(subscriber.complete.bind(subscriber)),
    };
    return scopes.run(scope, () => source.subscribe(observer));
  });
}
