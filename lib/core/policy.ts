import type { Call } from './call.js';
import { leave, pass, passedOn, type Step } from './passage.js';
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

/** A policy that can let a call through without a promise of its own. */
export abstract class SteppingPolicy implements Policy {
  /** @internal */
  readonly [CANCELLABLE] = true;

  intercept(call: Call, next: Next): Promise<unknown> {
    return pass(this.step(call, next), next);
  }

  /** @internal */
  abstract step(call: Call, next: Next): Step;
}

type Stepper = (call: Call, next: Next) => Step;

function stepperFor(policy: Policy): Stepper {
  // A subclass with an `intercept` of its own must not be stepped past.
  if (policy instanceof SteppingPolicy && policy.intercept === SteppingPolicy.prototype.intercept) {
    return policy.step.bind(policy);
  }
  if (CANCELLABLE in policy) return (call, next) => policy.intercept(call, next);

  // A user's policy may hang, throw or take its time; deadlines must hold all the same.
  return (call, next) => {
    call.invocation.mayRepeat();
    return unlessCancelled(call, () =>
      policy.intercept(call, (inner: Call | undefined) => {
        call.invocation.tick();
        return next(inner ?? call);
      }),
    );
  };
}

interface Link {
  readonly stepper: Stepper;
  /** Runs the links after this one. */
  readonly next: Next;
}

function through(links: readonly Link[], last: Next): Next {
  return (call) => {
    const passages = new Array<Step>(links.length);
    let depth = 0;
    for (const { stepper, next } of links) {
      const step = stepper(call, next);
      const inner = passedOn(step);
      if (!inner) return leave(step as Promise<unknown>, passages, depth);
      passages[depth++] = step;
      call = inner;
    }
    return leave(last(call), passages, depth);
  };
}

/** Joins policies, outermost first, into one function. This is done once, not for each call. */
export function chain(policies: readonly Policy[], last: Next = runWork): Next {
  const links = policies.reduceRight<Link[]>(
    (rest, policy) => [{ stepper: stepperFor(policy), next: through(rest, last) }, ...rest],
    [],
  );
  return through(links, last);
}
