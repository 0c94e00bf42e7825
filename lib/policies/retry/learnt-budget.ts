import { DEFAULT_PERCENT, RetryBudget, WINDOW_MS } from '../../support/retry-budget.js';
import { SlidingSum } from '../../support/stats/sliding-sum.js';
import { OverloadTrial } from './overload-trial.js';

/** How many retries may fail in the window, beside a share of the calls, before no call starts to retry. */
const FREE_FAILURES = 8;
/** With this share of successes, retries help. They then add at most four fifths to the load that is served. */
const HELPFUL_SHARE = 0.55;
const FEWEST_SUCCESSES = 3;
/** Bounds the retries that are granted on the word of each success, before their own outcomes are in. */
const PENDING_PER_SUCCESS = 4;

/** A budget that follows what retries achieve, unless the user has given its numbers. */
export class LearntBudget extends RetryBudget {
  readonly trial = new OverloadTrial();
  private readonly succeeded = new SlidingSum(WINDOW_MS);
  private readonly failed = new SlidingSum(WINDOW_MS);

  private get isLearnt(): boolean {
    const { budget } = this.settings;
    return budget && (budget.percent ?? budget.minPerSecond) === undefined;
  }

  override deposit(time: number): void {
    super.deposit(time);
    this.trial.noteCall(time);
  }

  /** `isFirst` for a call's first retry. `showsOverload` if its failure was a timeout or a plea to wait. */
  tryRetry(time: number, isFirst: boolean, showsOverload: boolean): boolean {
    if (!this.isLearnt) return this.tryWithdraw(time);
    const failed = this.failed.at(time);
    const isFutile = failed >= FREE_FAILURES + (this.calls.at(time) * DEFAULT_PERCENT) / 100;
    if (!(isFirst && isFutile) && this.tryWithdraw(time)) return true;

    const succeeded = this.succeeded.at(time);
    const pending = this.extraAttempts.at(time) - succeeded - failed;
    const helps =
      succeeded >= Math.max(FEWEST_SUCCESSES, (succeeded + failed) * HELPFUL_SHARE) &&
      pending < succeeded * PENDING_PER_SUCCESS;
    if (!helps || showsOverload || !this.trial.permits(time)) return false;
    this.extraAttempts.add(1, time);
    return true;
  }

  noteRetry(hasSucceeded: boolean, time: number): void {
    (hasSucceeded ? this.succeeded : this.failed).add(1, time);
  }
}
