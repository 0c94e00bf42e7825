import { AsyncResource } from 'node:async_hooks';
import { isObservable, Observable } from 'rxjs';
import { Scope, scopes } from '../core/scope.js';
import { ScopeNotes } from './context-scope.js';
import { detachedScope, runDetached } from './current-call.js';

/** A root that passes only the tenant down, and only the labels of fallbacks up. */
function reportingScope(): Scope {
  const caller = scopes.getStore();
  const scope = new Scope(detachedScope());
  const notes = (scope.notes = new ScopeNotes());
  notes.detachedFrom = caller && new WeakRef(caller);
  return scope;
}

/** As `detach`, for a method whose caller may use its result and must know if that is degraded. */
export function callDetached(method: () => unknown): unknown {
  const result = runDetached(reportingScope(), method);
  // A Subject does no work when it is subscribed to, and its caller may need more of it.
  return isObservable(result) && !('next' in result) ? subscribedDetached(result) : result;
}

function subscribedDetached(source: Observable<unknown>): Observable<unknown> {
  return new Observable((subscriber) => {
    // The subscriber's own operators stay in its own call.
    const observer = {
      next: AsyncResource.bind(subscriber.next.bind(subscriber)),
      error: AsyncResource.bind(subscriber.error.bind(subscriber)),
      complete: AsyncResource.bind(subscriber.complete.bind(subscriber)),
    };
    return runDetached(reportingScope(), () => source.subscribe(observer));
  });
}
