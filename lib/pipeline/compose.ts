import { ResilienceConfigError } from '../classify/errors.js';
import { PatientCall } from '../consumers/patient-call.js';
import { currentCall, type CurrentCall } from '../context/current-call.js';
import { measure } from '../context/measure.js';
import { MethodInvocation, type MethodSite } from '../context/method-invocation.js';
import { standaloneServices } from '../context/services.js';
import { isAbortSignal } from '../core/caller-signal.js';
import { chain, CompositePolicy } from '../core/chain.js';
import type { Next, Policy } from '../core/contract.js';
import { isPolicy } from './stages.js';

export interface ExecuteOptions {
  /** Cancels the call, wherever it is. Default: none. */
  signal?: AbortSignal;
}

/** Policies that are ready to protect a function. */
export interface Executor {
  execute<T>(fn: (call: CurrentCall) => T | PromiseLike<T>, options?: ExecuteOptions): Promise<T>;
}

export function execute<T>(
  run: Next,
  site: MethodSite,
  fn: (call: CurrentCall) => T | PromiseLike<T>,
  { signal }: ExecuteOptions = {},
): Promise<T> {
  if (typeof fn !== 'function' || (signal && !isAbortSignal(signal))) {
    const problem = 'execute takes a function that starts the work, and { signal: AbortSignal }.';
    return Promise.reject(new ResilienceConfigError(site.label, problem));
  }
  const work = (): unknown => fn(currentCall());
  return (PatientCall.below(site)?.start(undefined, [], run, work, signal) ??
    new MethodInvocation(site, undefined, []).start(run, work, signal)) as Promise<T>;
}

const site: MethodSite = { label: 'compose', services: standaloneServices, isHandler: false };

/** Chains policies, outermost first. The result is a policy too. */
export function compose(...policies: Policy[]): Executor & CompositePolicy {
  const stranger = policies.findIndex((policy) => !isPolicy(policy));
  if (stranger >= 0) {
    const problem = `argument ${stranger + 1} is not a policy: it has no intercept(call, next).`;
    throw new ResilienceConfigError('compose', problem);
  }
  const run = chain([measure, ...policies]);
  const executor: Executor = { execute: (fn, options) => execute(run, site, fn, options) };
  return Object.assign(new CompositePolicy(policies), executor);
}
