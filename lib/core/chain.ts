import { ignore } from '../util/objects.js';
import { isAdmitted, push, unwind } from './admission.js';
import { type Admitted, nodeOf } from './call.js';
import type { Call, Next, Policy, Step } from './contract.js';

type Intercept = Policy['intercept'];

interface Link {
  readonly intercept: Intercept;
  /** Runs the links after this one. */
  readonly next: Next;
  readonly inner: Link | undefined;
}

const runMethod: Next = (call) => nodeOf(call).invocation.run(call);

/** Such a policy may hang or take its time, and deadlines must hold all the same. */
function raced(policy: Policy): Intercept {
  return (call, next) => {
    call.throwIfCancelled();
    call.willRepeat();
    const step = policy.intercept(call, (inner: Call | undefined) => {
      call.tick();
      return next(inner ?? call);
    });
    if (isAdmitted(step)) return step;
    // The wait is not started for a call that was cancelled meanwhile.
    const outcome = Promise.resolve(step);
    outcome.catch(ignore);
    return call.wait((resolve, reject) => void outcome.then(resolve, reject));
  };
}

function through(first: Link | undefined, last: Next): Next {
  return (call) => {
    let inner: Admitted | undefined;
    for (let link = first; link; link = link.inner) {
      const { intercept, next } = link;
      let step: Step;
      try {
        step = intercept(call, next);
      } catch (error) {
        step = Promise.reject(error);
      }
      if (!isAdmitted(step)) return unwind(step as Promise<unknown>, inner);
      inner = push(step, next, inner);
      call = step.call;
    }
    return unwind(last(call), inner);
  };
}

/** Joins policies, outermost first, into one function. This is done once, not for each call. */
export function chain(policies: readonly Policy[], last = runMethod): Next {
  const first = policies.flatMap(partsOf).reduceRight<Link | undefined>((inner, policy) => {
    const intercept = policy.cooperative ? policy.intercept.bind(policy) : raced(policy);
    return { intercept, next: through(inner, last), inner };
  }, undefined);
  return through(first, last);
}

/** A subclass with an `intercept` of its own is no longer just its parts. */
function partsOf(policy: Policy): Policy[] {
  const isPlain =
    policy instanceof CompositePolicy && policy.intercept === CompositePolicy.prototype.intercept;
  return isPlain ? policy.parts.flatMap(partsOf) : [policy];
}

/** Several policies as one, outermost first. A chain takes it apart, so it costs nothing. */
export class CompositePolicy implements Policy {
  private readonly chains = new WeakMap<Next, Next>();

  constructor(readonly parts: readonly Policy[]) {}

  intercept(call: Call, next: Next): Promise<unknown> {
    const run = this.chains.get(next) ?? chain(this.parts, next);
    this.chains.set(next, run);
    return run(call);
  }
}
