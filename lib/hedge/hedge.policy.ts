import type { Call } from '../core/call.js';
import { LearntDuration } from '../core/learnt-duration.js';
import { parse } from '../core/options.js';
import type { Next } from '../core/policy.js';
import { TimerList } from '../core/timer-list.js';
import { RepeatingPolicy } from '../retry/repeating.policy.js';
import { RetryBudget } from '../retry/retry-budget.js';
import { HedgedRace } from './hedged-race.js';
import {
  type HedgeOptions,
  hedgeProblem,
  hedgeSchema,
  type HedgeSettings,
} from './hedge.options.js';

/** By method, so that what was learnt outlives a policy that an update replaces. */
const learntDelays = new WeakMap<
  RetryBudget,
  WeakMap<object, { delay: LearntDuration; by: HedgePolicy }>
>();

/** Starts a second attempt when the first is slow, and takes whichever succeeds first. */
export class HedgePolicy extends RepeatingPolicy<HedgeSettings> {
  private timers: TimerList | undefined;

  constructor(options: HedgeOptions = {}) {
    super(parse(hedgeSchema, options, 'HedgePolicy', hedgeProblem), RetryBudget);
  }

  protected guard(budget: RetryBudget, call: Call, next: Next): Promise<unknown> {
    const { delay, maxHedges, idempotent } = this.settings;
    const learnt = this.learntDelay(budget, call);
    const delayMs = typeof delay === 'number' ? delay : learnt?.ms;
    if (delayMs !== undefined && delayMs !== this.timers?.durationMs) {
      this.timers = new TimerList(delayMs);
    }
    call.invocation.mayRepeat();
    budget.deposit(call.invocation.now);
    const timers = delayMs === undefined ? undefined : this.timers;
    return new HedgedRace(call, next, { budget, maxHedges, idempotent, timers, learnt }).run();
  }

  private learntDelay(budget: RetryBudget, { invocation }: Call): LearntDuration | undefined {
    const { delay } = this.settings;
    if (typeof delay === 'number') return undefined;
    let bySite = learntDelays.get(budget);
    if (!bySite) learntDelays.set(budget, (bySite = new WeakMap()));
    let known = bySite.get(invocation.site);
    if (known?.by !== this) {
      known = { delay: known?.delay ?? new LearntDuration(delay), by: this };
      known.delay.configure(delay);
      bySite.set(invocation.site, known);
    }
    return known.delay;
  }
}
