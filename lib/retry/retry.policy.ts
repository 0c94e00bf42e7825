import type { Call } from '../core/call.js';
import { parse } from '../core/options.js';
import type { Passage, Step } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import { RepeatingPolicy } from './repeating.policy.js';
import { RetryBudget } from './retry-budget.js';
import { RetryLoop } from './retry-loop.js';
import {
  type RetryOptions,
  retryProblem,
  retrySchema,
  type RetrySettings,
} from './retry.options.js';

/** Runs what is inside it again after a transient failure. */
export class RetryPolicy extends RepeatingPolicy<RetrySettings> {
  constructor(options: RetryOptions = {}) {
    super(parse(retrySchema, options, 'RetryPolicy', retryProblem), RetryBudget);
  }

  protected guard(budget: RetryBudget, call: Call, next: Next): Step {
    const { settings } = this;
    if (settings.attempts > 1) call.invocation.mayRepeat();
    budget.deposit(call.invocation.now);
    if (!settings.retryOnResult) return new FirstAttempt(call, settings, budget, next);
    return new RetryLoop(settings, budget, call, next).runFrom(next(call));
  }
}

/** A call that succeeds at once needs no loop. */
class FirstAttempt implements Passage {
  constructor(
    readonly call: Call,
    private readonly settings: RetrySettings,
    private readonly budget: RetryBudget,
    private readonly next: Next,
  ) {}

  succeeded(): void {
    // Nothing to repeat.
  }

  failed(error: unknown): Promise<unknown> {
    const { settings, budget, call, next } = this;
    return new RetryLoop(settings, budget, call, next).run({ failed: true, value: error });
  }
}
