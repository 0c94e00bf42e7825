import {
  type Call,
  checkRepeatable,
  createHooks,
  definePolicy,
  type Next,
  REPORTS_EFFECTS,
  stateful,
  type Step,
  warning,
} from '../../contract/index.js';
import { explain } from '../../support/logging/log.js';
import { BUDGET_OPTIONS } from '../../support/retry-budget.js';
import { LearntBudget } from './learnt-budget.js';
import { RetryLoop } from './retry-loop.js';
import { type RetryEvent, WITHHELD_ADVICE } from './retry.events.js';
import { retrySchema, type RetrySettings, validateRetry } from './retry.options.js';

/** Runs what is inside it again after a transient failure. */
export const retry = definePolicy<RetrySettings, LearntBudget, RetryEvent>({
  key: 'retry',
  decorator: 'Retry',
  schema: retrySchema,
  shorthand: 'attempts',
  needsTimeout: true,
  validate: validateRetry,
  check({ idempotent, retryOnResult }, placement) {
    if (retryOnResult && placement.isOwn && placement.method?.returns === 'observable') {
      return (
        'option "retryOnResult" cannot apply, as an Observable is not retried after its first ' +
        'value. Throw in the stream for a bad value, or return a promise.'
      );
    }
    return checkRepeatable('Retry', idempotent, placement);
  },
  state: {
    create: (settings, identity) => new LearntBudget(settings, identity),
    only: BUDGET_OPTIONS,
  },
  create(settings, { states }) {
    // A call that succeeds at once needs no loop.
    const hooks = createHooks<LearntBudget>({
      onFailure: (call, budget, value, next) =>
        new RetryLoop(settings, budget, call, next).run({ failed: true, value }),
    });
    const watchesEffects = settings.safeOnly && !settings.idempotent;
    const guard = (budget: LearntBudget, outer: Call, next: Next): Step => {
      if (settings.attempts > 1) outer.willRepeat();
      const call = watchesEffects ? outer.with(REPORTS_EFFECTS, true) : outer;
      budget.deposit(call.now);
      if (settings.retryOnResult === undefined) return call.admit(hooks, budget);
      return new RetryLoop(settings, budget, call, next).runFrom(next(call));
    };
    return { policy: stateful(states, settings, guard) };
  },
  events: {
    'retry-withheld': ({ policy, reason }, log) => {
      const advice = (WITHHELD_ADVICE as Partial<Record<string, string>>)[reason];
      if (advice) log.warnOnce(`${policy} did not retry a failure: ${advice}.`);
    },
    'retry-exhausted': warning(
      ({ method, attempts, error }) =>
        `${method} failed all its ${attempts} attempts${error === undefined ? '' : `: ${explain(error)}`}`,
    ),
  },
  caption: { label: 'Retry', value: '×{attempts}' },
});
