import {
  type Call,
  checkRepeatable,
  definePolicy,
  type Next,
  stateful,
  type Step,
} from '../../contract/index.js';
import { BUDGET_OPTIONS, RetryBudget } from '../../support/retry-budget.js';
import { LearntDuration, validateBounds } from '../../support/stats/learnt-duration.js';
import { TimerList } from '../../support/time/timer-list.js';
import { hedgeSchema, type HedgeSettings } from './hedge.options.js';
import { HedgedRace, type HedgeEvent } from './hedged-race.js';

/** Starts a second attempt when the first is slow, and takes whichever succeeds first. */
export const hedge = definePolicy<HedgeSettings, RetryBudget, HedgeEvent>({
  key: 'hedge',
  decorator: 'Hedge',
  schema: hedgeSchema,
  shorthand: 'delay',
  validate: ({ delay }) => validateBounds('delay', delay),
  check({ idempotent }, placement) {
    if (placement.siblings.idempotent) {
      return '@Hedge runs the method twice at once, which @Idempotent is there to prevent.';
    }
    if (placement.method?.handlerSends) {
      return 'two attempts would write to one response. Return the result instead of taking @Res().';
    }
    return checkRepeatable('Hedge', idempotent, placement);
  },
  state: {
    create: (settings, identity) => new RetryBudget(settings, identity),
    only: BUDGET_OPTIONS,
  },
  create(settings, { states, keep }) {
    const { delay, maxHedges, idempotent } = settings;
    // Each method learns its own delay, in each partition.
    const delays = keep(() => new WeakMap<RetryBudget, LearntDuration>());
    const learntFor = (budget: RetryBudget): LearntDuration | undefined => {
      if (typeof delay === 'number') return undefined;
      if (!delays.has(budget)) delays.set(budget, new LearntDuration(delay));
      return delays.get(budget);
    };
    if (typeof delay !== 'number') for (const it of states.all()) delays.get(it)?.configure(delay);

    let latest: TimerList | undefined;
    const guard = (budget: RetryBudget, call: Call, next: Next): Step => {
      const learnt = learntFor(budget);
      const delayMs = typeof delay === 'number' ? delay : learnt?.ms;
      if (delayMs !== undefined && delayMs !== latest?.durationMs) latest = new TimerList(delayMs);
      call.willRepeat();
      budget.deposit(call.now);
      const timers = delayMs === undefined ? undefined : latest;
      return new HedgedRace(call, next, { budget, maxHedges, idempotent, timers, learnt }).run();
    };
    return { policy: stateful(states, settings, guard) };
  },
  caption: { label: 'Hedge', value: '{delay:ms}', wait: { what: 'hedge', option: 'delay' } },
});
