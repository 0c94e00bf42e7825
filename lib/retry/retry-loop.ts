import type { Call } from '../core/call.js';
import { classify, isIdempotencyError, ownErrorIn, readError } from '../classify/classify.js';
import { isResilienceError } from '../core/errors.js';
import type { WithheldReason } from '../core/events.js';
import type { Host } from '../core/host.js';
import { durationOrZero, parse } from '../core/options.js';
import { named } from '../core/partitions.js';
import type { Next } from '../core/policy.js';
import { sleep } from '../core/wait.js';
import { backoffMs } from './backoff.js';
import { obstacleToRepeat } from './repeatable.js';
import type { RetryBudget } from './retry-budget.js';
import { DEFAULT_MAX_DELAY_MS, type RetrySettings } from './retry.options.js';
import { serverAdvice } from '../classify/server-advice.js';
import { isSpent, markSpent } from './spent-errors.js';

/** How much longer than the server asked a wait may be, as a share. */
const SPREAD = 0.25;
const MAX_LOOKS = 100;

/** An attempt's error, or its result. */
interface Outcome {
  readonly failed: boolean;
  readonly value: unknown;
}

function outcomeOf(attempt: Promise<unknown>): Promise<Outcome> {
  return attempt.then(
    (value) => ({ failed: false, value }),
    (value: unknown) => ({ failed: true, value }),
  );
}

/** The attempts of one call, from the outcome of its first. */
export class RetryLoop {
  private readonly host: Host;
  private attempt = 1;
  private previousDelayMs: number | undefined;
  private gaveUp = false;
  private looks = 0;
  private lookingSince: number | undefined;

  constructor(
    private readonly settings: RetrySettings,
    private readonly budget: RetryBudget,
    private readonly call: Call,
    private readonly next: Next,
  ) {
    this.host = call.invocation.site.host;
  }

  async runFrom(first: Promise<unknown>): Promise<unknown> {
    return this.run(await outcomeOf(first));
  }

  async run(first: Outcome): Promise<unknown> {
    let last = first;
    try {
      while (this.wantsAnother(last)) {
        const outcome = await this.tryAgain(last);
        if (!outcome) {
          this.gaveUp = true;
          break;
        }
        last = outcome;
      }
    } catch (cancelled) {
      last = { failed: true, value: cancelled };
    }
    if (!last.failed) return last.value;
    this.reportFailure(last.value);
    throw last.value;
  }

  private wantsAnother({ failed, value }: Outcome): boolean {
    const { call, host, attempt } = this;
    const { retryIf, retryOnResult, attempts } = this.settings;
    if (attempts === 1 || call.cancellation || call.invocation.stream?.flowing) return false;
    if (!failed) return Boolean(host.ask('retryOnResult', () => retryOnResult?.(value)));

    const kind = call.classify(value);
    if (kind === 'cancelled' || call.invocation.forbidsRetry?.(value)) return false;
    if (isIdempotencyError(value) && classify(ownErrorIn(value)) !== 'transient') return false;
    const chosen = retryIf && host.ask('retryIf', () => Boolean(retryIf(value, attempt)));
    if (chosen !== undefined) return chosen;

    if (kind !== 'transient') return false;
    if (attempt >= attempts) return true;
    if (isSpent(call, value)) return this.withhold('retried-below', value);
    if (serverAdvice(value).forbidden) return this.withhold('server-said-no', value);
    return true;
  }

  /** Waits and makes the next attempt. Gives nothing if it may not. */
  private async tryAgain(last: Outcome): Promise<Outcome | undefined> {
    const { call, budget } = this;
    const { invocation } = call;
    const { gate } = invocation;
    if (this.attempt >= this.settings.attempts || gate?.state === 'open') return undefined;

    const error = last.failed ? last.value : undefined;
    if (!this.isRepeatable(error, false)) return undefined;
    const delayMs = this.delayAfter(last.value);
    if (delayMs === undefined || delayMs >= call.remainingMs) return undefined;
    if (!budget.tryWithdraw(invocation.now)) {
      this.withhold('budget', error);
      return undefined;
    }

    invocation.emit({
      type: 'retry',
      ...named(budget.identity),
      attempt: this.attempt,
      delayMs,
      error,
    });
    this.previousDelayMs = delayMs;
    const waitMs = this.host.skipsBackoff ? 0 : delayMs;
    if (!(await sleep(call, waitMs, (wake) => gate?.onOpen(wake)))) return undefined;

    if (!this.isRepeatable(error, invocation.abandonedRuns > 0)) return undefined;

    const retry = call.derive();
    retry.attempt = this.attempt + 1;
    const outcome = await outcomeOf(this.next(retry));
    // The failure that led here says more than the breaker's refusal.
    if (retry.startedAt === undefined && isResilienceError(outcome.value, 'CIRCUIT_OPEN')) {
      return undefined;
    }
    if (!this.isLook(outcome)) this.attempt++;
    return outcome;
  }

  private isRepeatable(error: unknown, isStillRunning: boolean): boolean {
    const obstacle = obstacleToRepeat(this.call, this.settings.idempotent, isStillRunning);
    if (obstacle) return this.withhold(obstacle, error);
    // A callback of the failed attempt may yet answer.
    const { invocation } = this.call;
    invocation.route?.writer?.dropLateWrites(invocation);
    return true;
  }

  /** The backoff, or longer if the server asks for that. Nothing, if that is too long. */
  private delayAfter(outcome: unknown): number | undefined {
    const { backoff } = this.settings;
    const ownMs = this.backoffAfter(outcome);
    const { waitMs } = serverAdvice(outcome);
    if (ownMs === undefined || waitMs === undefined) return ownMs;
    if (waitMs > this.maxDelayMs) return undefined;
    if (typeof backoff === 'function' || backoff.jitter === 'none') return Math.max(ownMs, waitMs);
    // Callers that were told one time must not all return at it.
    const roomMs = Math.min(
      waitMs * SPREAD,
      this.maxDelayMs - waitMs,
      (this.call.remainingMs - waitMs) / 2,
    );
    return Math.max(ownMs, waitMs + Math.random() * Math.max(0, roomMs));
  }

  private get maxDelayMs(): number {
    const { backoff } = this.settings;
    return typeof backoff === 'function' ? DEFAULT_MAX_DELAY_MS : backoff.maxDelay;
  }

  private backoffAfter(outcome: unknown): number | undefined {
    const { backoff } = this.settings;
    const { attempt, host } = this;
    if (typeof backoff !== 'function')
      return backoffMs(backoff, attempt, this.previousDelayMs, Math.random);
    try {
      return parse(durationOrZero, backoff(attempt, outcome), 'the delay that it returned');
    } catch (error) {
      host.log.fault(`${this.budget.identity.policy} did not retry, as its backoff failed`, error);
      return undefined;
    }
  }

  /** A retry that only finds its own first attempt still at work is a look, and no attempt. */
  private isLook({ failed, value }: Outcome): boolean {
    if (!failed || !readError(value)?.inProgress) return false;
    const { now } = this.call.invocation;
    this.lookingSince ??= now;
    return ++this.looks <= MAX_LOOKS && now - this.lookingSince < this.maxDelayMs;
  }

  private withhold(reason: WithheldReason, error: unknown): false {
    this.gaveUp = true;
    const { identity } = this.budget;
    this.call.invocation.emit({ type: 'retry-withheld', ...named(identity), reason, error });
    return false;
  }

  private reportFailure(error: unknown): void {
    const { call, attempt } = this;
    const { cancellation, invocation } = call;
    // An enclosing call's timeout is that call's own failure, which it may retry.
    if (cancellation && cancellation.timeout?.of !== invocation) return;
    if (this.gaveUp || attempt > 1) markSpent(call, error);
    if (this.gaveUp && attempt === this.settings.attempts) {
      const identity = named(this.budget.identity);
      invocation.emit({ type: 'retry-exhausted', ...identity, attempts: attempt, error });
    }
  }
}
