import { isObject } from '../util/objects.js';
import type { Admitted } from './call.js';
import type { Hooks, Next, Recovery, Step } from './contract.js';

/** Gives all hooks one shape, which keeps the chain's loops fast. */
export function createHooks<State>(hooks: Hooks<State>): Hooks<State> {
  const { onSuccess, onFailure, onItem, onComplete, onEnd } = hooks;
  return { onSuccess, onFailure, onItem, onComplete, onEnd };
}

export function isAdmitted(step: Step | undefined): step is Admitted {
  return (step as Partial<Admitted> | undefined)?.hooks !== undefined;
}

/** Puts an admission inside those that came before it. */
export function push(admitted: Admitted, next: Next, outer: Admitted | undefined): Admitted {
  const { call, hooks } = admitted;
  admitted.next = next;
  admitted.outer = outer;
  if (hooks.onItem !== undefined) (call.invocation.observers ??= []).push(admitted);
  if (hooks.onEnd === undefined) return admitted;
  // An unsubscription ends the work in the same tick, as switchMap needs.
  call.invocation.stream?.onClose(() => {
    if (!call.abandoned) end(admitted);
  });
  return admitted;
}

/** Takes an outcome out through a row of admissions, from the innermost. */
export function unwind(outcome: Promise<unknown>, inner: Admitted | undefined): Promise<unknown> {
  if (inner === undefined) return outcome;
  return outcome.then(
    (value) => succeed(inner, value),
    (error: unknown) => fail(inner, error),
  );
}

/** Turns a step into a promise, for a policy that admits a call only after a wait. */
export function proceed(step: Step, next: Next): Promise<unknown> {
  if (!isAdmitted(step)) return step as Promise<unknown>;
  const admitted = push(step, next, undefined);
  return unwind(next(step.call), admitted);
}

export function succeed(inner: Admitted | undefined, value: unknown): unknown {
  for (let at = inner; at !== undefined; at = at.outer) {
    try {
      at.hooks.onSuccess?.(at.call, at.state, value);
    } catch (error) {
      leave(at);
      return fail(at.outer, error);
    }
    leave(at);
  }
  return value;
}

export function fail(inner: Admitted | undefined, error: unknown): Promise<unknown> {
  for (let at = inner; at !== undefined; at = at.outer) {
    let recovery: Recovery = undefined;
    try {
      if (at.next !== undefined) recovery = at.hooks.onFailure?.(at.call, at.state, error, at.next);
    } catch (thrown) {
      error = thrown;
    }
    if (isObject(recovery)) {
      const promise = recovery as Promise<unknown>;
      const hasEnd = at.hooks.onEnd !== undefined;
      return unwind(hasEnd ? promise.finally(leave.bind(null, at)) : promise, at.outer);
    }
    leave(at);
  }
  throw error;
}

/** The caller has its answer. The work ends now, or when its stream or abandoned method does. */
function leave(admitted: Admitted): void {
  const { call, hooks } = admitted;
  if (hooks.onEnd === undefined) return;
  if (call.committed) call.invocation.stream?.onRelease(end.bind(null, admitted));
  else if (call.abandonedWork !== undefined)
    call.abandonedWork.waiters.push(end.bind(null, admitted));
  else end(admitted);
}

function end(admitted: Admitted): void {
  if (admitted.ended) return;
  admitted.ended = true;
  callHook(admitted, 'onEnd');
}

/** For the hooks whose errors have no caller to go to. */
export function callHook(
  { call, hooks, state }: Admitted,
  hook: 'onItem' | 'onComplete' | 'onEnd',
  item?: unknown,
): void {
  try {
    if (hook === 'onEnd') hooks.onEnd?.(call, state);
    else hooks[hook]?.(call, state, item);
  } catch (error) {
    call.services.log.fault(`A policy of ${call.label} threw in ${hook}`, error);
  }
}
