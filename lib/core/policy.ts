import type { Call } from './call.js';
import { runWork } from './run-work.js';
import { unlessCancelled } from './wait.js';

/** Runs the rest of the chain, and in the end the method. It never throws synchronously. */
export type Next = (call: Call) => Promise<unknown>;

/** One link of a chain. It may call `next` once, several times or not at all. */
export interface Policy {
  intercept(call: Call, next: Next): Promise<unknown>;
}

/** Carried by the library's own policies, which only ever wait in ways that can be cancelled. */
export const CANCELLABLE = Symbol.for('nestjs-ballast.cancellable');

function link(policy: Policy, next: Next): Next {
  if (CANCELLABLE in policy) return (call) => policy.intercept(call, next);

  // A user's policy may hang, throw or take its time; deadlines must hold all the same.
  return (call) =>
    unlessCancelled(call, () =>
      policy.intercept(call, (inner: Call | undefined) => {
        call.invocation.tick();
        return next(inner ?? call);
      }),
    );
}

/** Joins policies, outermost first, into one function. This is done once, not for each call. */
export function chain(policies: readonly Policy[], last: Next = runWork): Next {
  return policies.reduceRight((next, policy) => link(policy, next), last);
}
