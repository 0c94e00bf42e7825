import type { Call } from '../core/call.js';
import { parse } from '../core/options.js';
import type { Next } from '../core/policy.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { RetryBudget } from './retry-budget.js';
import { RetryLoop } from './retry-loop.js';
import { type RetryOptions, retrySchema, type RetrySettings } from './retry.options.js';

/** Runs what is inside it again after a transient failure. */
export class RetryPolicy extends StatefulPolicy<RetrySettings, RetryBudget> {
  constructor(options: RetryOptions = {}) {
    super(parse(retrySchema, options, 'RetryPolicy'), RetryBudget);
  }

  protected guard(budget: RetryBudget, call: Call, next: Next): Promise<unknown> {
    budget.deposit(call.invocation.now);
    const first = next(call);
    const repeat = (): Promise<unknown> =>
      new RetryLoop(this.settings, budget, call, next).run(first);
    return this.settings.retryOnResult ? repeat() : first.then(undefined, repeat);
  }
}
