import { isObject } from '../util/objects.js';
import type { Scope } from './scope.js';

interface Followers {
  readonly scopes: Set<Scope>;
  readonly listener: () => void;
}

// One listener for each signal: many calls often share one, and Node warns at eleven.
const followed = new WeakMap<AbortSignal, Followers>();

export function isAbortSignal(value: unknown): value is AbortSignal {
  return (
    isObject(value) &&
    typeof value.aborted === 'boolean' &&
    typeof value.addEventListener === 'function'
  );
}

/** Cancels `scope` when `signal` aborts. Returns the function that stops following it. */
export function follow(signal: AbortSignal, scope: Scope): () => void {
  if (signal.aborted) scope.cancel({ reason: signal.reason });

  let followers = followed.get(signal);
  if (!followers) {
    const scopes = new Set<Scope>();
    const listener = (): void => {
      for (const follower of scopes) follower.cancel({ reason: signal.reason });
    };
    followed.set(signal, (followers = { scopes, listener }));
    signal.addEventListener('abort', listener);
  }
  const { scopes, listener } = followers;
  scopes.add(scope);
  return () => {
    if (!scopes.delete(scope) || scopes.size > 0) return;
    signal.removeEventListener('abort', listener);
    followed.delete(signal);
  };
}
