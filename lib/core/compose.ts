import { type Call, Invocation, type Site } from './call.js';
import { isAbortSignal } from './caller-signal.js';
import { type CurrentCall, currentCall } from './context.js';
import { ResilienceConfigError } from './errors.js';
import { standaloneHost } from './host.js';
import { invoke } from './invoke.js';
import type { Passage } from './passage.js';
import { chain, type Next, type Policy, SteppingPolicy } from './policy.js';
import { isObject } from './types.js';

export interface ExecuteOptions {
  /** Cancels the call, wherever it is. Default: none. */
  signal?: AbortSignal;
}

/** Policies that are ready to protect a function. */
export interface Executor {
  execute<T>(fn: (call: CurrentCall) => T | PromiseLike<T>, options?: ExecuteOptions): Promise<T>;
}

export function isPolicy(value: unknown): value is Policy {
  return isObject(value) && typeof value.intercept === 'function';
}

export function execute<T>(
  run: Next,
  site: Site,
  fn: (call: CurrentCall) => T | PromiseLike<T>,
  { signal }: ExecuteOptions = {},
): Promise<T> {
  if (typeof fn !== 'function' || (signal && !isAbortSignal(signal))) {
    const problem = 'execute takes a function that starts the work, and { signal: AbortSignal }.';
    return Promise.reject(new ResilienceConfigError(site.label, problem));
  }
  const invocation = new Invocation(site, undefined, []);
  return invoke(run, invocation, () => fn(currentCall()), signal) as Promise<T>;
}

class Finish extends SteppingPolicy {
  step(call: Call): Passage {
    return {
      call,
      succeeded: () => {
        call.finish(false);
      },
      failed: (): undefined => {
        call.finish(true);
      },
    };
  }
}

const site: Site = { label: 'compose', host: standaloneHost, isHandler: false, needsContext: true };

/** Chains policies, outermost first. The result is a policy too. */
export function compose(...policies: Policy[]): Executor & Policy {
  const stranger = policies.findIndex((policy) => !isPolicy(policy));
  if (stranger >= 0) {
    const problem = `argument ${stranger + 1} is not a policy: it has no intercept(call, next).`;
    throw new ResilienceConfigError('compose', problem);
  }
  const run = chain([new Finish(), ...policies]);
  return {
    execute: (fn, options) => execute(run, site, fn, options),
    intercept: (call: Call, next: Next) => chain(policies, next)(call),
  };
}
