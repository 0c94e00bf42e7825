import * as v from 'valibot';
import { now } from '../core/index.js';
import { either, numberWhere, type Numeric, options } from './options.js';
import type { Identity, State } from './partitions.js';
import { SlidingSum } from './stats/sliding-sum.js';

export interface BudgetOptions {
  /** Extra attempts as a share of the calls in the last 10 s. Default: 10. */
  percent?: Numeric;
  /** Extra attempts a second that are allowed on top, so that quiet methods retry. Default: 10. */
  minPerSecond?: Numeric;
}

export const WINDOW_MS = 10_000;
export const DEFAULT_PERCENT = 10;
const DEFAULT_MIN_PER_SECOND = 10;

const share = numberWhere(
  'a percentage: 0, or from 1 to 1,000 (write 10, not 0.1)',
  (value) => value === 0 || (value >= 1 && value <= 1000),
);
const rate = numberWhere('a number of at least 0', (value) => value >= 0);

export const budgetSchema = v.optional(
  either(
    (input) => input === false,
    v.literal(false),
    options({ percent: v.optional(share), minPerSecond: v.optional(rate) }),
  ),
  {},
);

/** The options that describe a budget, which methods may share. */
export const BUDGET_OPTIONS = ['budget', 'maxPartitions'];

export interface BudgetSettings {
  readonly budget: v.InferOutput<typeof budgetSchema>;
}

/** Keeps extra attempts to a share of the traffic, so that they cannot feed an outage. */
export class RetryBudget implements State<BudgetSettings> {
  protected readonly calls = new SlidingSum(WINDOW_MS);
  protected readonly extraAttempts = new SlidingSum(WINDOW_MS);

  constructor(
    protected settings: BudgetSettings,
    readonly identity: Identity,
  ) {}

  get idle(): boolean {
    return this.extraAttempts.at(now()) === 0;
  }

  configure(settings: BudgetSettings): void {
    this.settings = settings;
  }

  deposit(time: number): void {
    this.calls.add(1, time);
  }

  tryWithdraw(time: number): boolean {
    const { budget } = this.settings;
    if (!budget) return true;
    const { percent = DEFAULT_PERCENT, minPerSecond = DEFAULT_MIN_PER_SECOND } = budget;
    const allowed = (minPerSecond * WINDOW_MS) / 1000 + (this.calls.at(time) * percent) / 100;
    if (this.extraAttempts.at(time) + 1 > allowed) return false;
    this.extraAttempts.add(1, time);
    return true;
  }
}
