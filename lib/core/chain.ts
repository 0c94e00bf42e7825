import { ignore } from '../util/objects.js';
import { processWide } from '../util/process-wide.js';
import { isAdmitted, proceed, push, unwind } from './admission.js';
import { type Admitted, nodeOf } from './call.js';
import type { Call, Next, Policy, Step } from './contract.js';

type Intercept = Policy['intercept'];

interface ChainLink {
  readonly policy: Policy;
  readonly intercept: Intercept;
  /** Runs the links after this one. */
  readonly next: Next;
  readonly inner: ChainLink | undefined;
}

const runMethod: Next = (call) => nodeOf(call).invocation.run(call, undefined);

/** A policy that is not cooperative may hang, and deadlines must hold all the same. */
function raced(policy: Policy): Intercept {
  return (call, next) => {
    call.throwIfCancelled();
    call.willRepeat();
    const resume: Next = (inner: Call | undefined) => {
      call.tick();
      return next(inner ?? call);
    };
    const step = policy.intercept(call, resume);
    if (isAdmitted(step)) return step;
    // An async policy may admit the call after a wait.
    const outcome = Promise.resolve(step).then((value) => {
      const isAdmission =
        (value as Partial<Admitted> | undefined)?.call?.invocation === nodeOf(call).invocation;
      return isAdmission ? proceed(value as Admitted, resume) : value;
    });
    // The wait is not started for a call that was cancelled meanwhile.
    outcome.catch(ignore);
    return call.wait((resolve, reject) => void outcome.then(resolve, reject));
  };
}

function through(first: ChainLink | undefined, last: Next): Next {
  return (call) => {
    let inner: Admitted | undefined;
    for (let link = first; link !== undefined; link = link.inner) {
      const { policy, intercept, next } = link;
      let step: Step;
      try {
        step = intercept.call(policy, call, next);
      } catch (error) {
        step = Promise.reject(error);
      }
      if (!isAdmitted(step)) return unwind(step as Promise<unknown>, inner);
      inner = push(step, next, inner);
      call = step.call;
    }
    return last === runMethod
      ? nodeOf(call).invocation.run(call, inner)
      : unwind(last(call), inner);
  };
}

/** Joins policies, outermost first, into one function. This is done once, not for each call. */
export function chain(policies: readonly Policy[], last = runMethod): Next {
  const first = policies.flatMap(partsOf).reduceRight<ChainLink | undefined>((inner, policy) => {
    const intercept = policy.cooperative ? Reflect.get(policy, 'intercept') : raced(policy);
    return { policy, intercept, next: through(inner, last), inner };
  }, undefined);
  return through(first, last);
}

/** A subclass with an `intercept` of its own is no longer just its parts. */
function partsOf(policy: Policy): Policy[] {
  const { intercept, parts = [] } = policy as { intercept: Intercept; parts?: Policy[] };
  return composites.has(intercept) ? parts.flatMap(partsOf) : [policy];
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

/** The `intercept` of that class, in either copy of the package. */
const composites = processWide('composites', () => new WeakSet<Intercept>());
composites.add(Reflect.get(CompositePolicy.prototype, 'intercept'));
