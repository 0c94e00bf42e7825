import {
  classify,
  isIdempotencyError,
  isTimeout,
  ownErrorIn,
  readError,
} from '../../classify/classify.js';
import { causeChain } from '../../classify/cause-chain.js';
import { isResilienceError } from '../../classify/errors.js';
import { statusOf } from '../../classify/http-errors.js';
import { serverAdvice } from '../../classify/server-advice.js';
import {
  BACKOFF,
  type Call,
  CIRCUIT,
  isExhausted,
  markExhausted,
  MAY_HAVE_ACTED,
  named,
  type Next,
  obstacleToRepeat,
  openTransaction,
  RETRY_VETO,
  sleep,
  TIMED_OUT,
  unlessCancelled,
} from '../../contract/index.js';
import { durationOrZero, parse } from '../../support/options.js';
import { backoffMs } from '../../support/time/backoff.js';
import { guarded } from '../../util/objects.js';
import type { LearntBudget } from './learnt-budget.js';
import type { RetryEvent, WithheldReason } from './retry.events.js';
import { DEFAULT_MAX_DELAY_MS, type RetrySettings } from './retry.options.js';

/** How much longer than the server asked a wait may be, as a share. */
const SPREAD = 0.25;
const MAX_POLLS = 100;

/** An attempt's error, or its result. */
interface Settled {
  readonly failed: boolean;
  readonly value: unknown;
}

function outcomeOf(attempt: Promise<unknown>): Promise<Settled> {
  return attempt.then(
    (value) => ({ failed: false, value }),
    (value: unknown) => ({ failed: true, value }),
  );
}

function showsOverload(error: unknown): boolean {
  const isTooMany = causeChain(error).some((link) => guarded(() => statusOf(link)) === 429);
  return isTooMany || isTimeout(error) || serverAdvice(error).waitMs !== undefined;
}

/** The attempts of one call, from the outcome of its first. */
export class RetryLoop {
  private attempt = 1;
  private previousDelayMs: number | undefined;
  private gaveUp = false;
  /** Whether an event has said why there is no further attempt. */
  private isExplained = false;
  private previousError: unknown;
  /** The transaction around the call has failed, and a retry outside it must start over. */
  private isLeftToOuter = false;
  /** A retry has run, and the budget has yet to hear how it went. */
  private isUnreported = false;
  private polls = 0;
  private pollingSince: number | undefined;

  constructor(
    private readonly settings: RetrySettings,
    private readonly budget: LearntBudget,
    private readonly call: Call,
    private readonly next: Next,
  ) {}

  async runFrom(first: Promise<unknown>): Promise<unknown> {
    return this.run(await outcomeOf(first));
  }

  async run(first: Settled): Promise<unknown> {
    let last = first;
    try {
      for (;;) {
        const isWanted = this.wantsAnother(last);
        this.report(last, isWanted);
        if (!isWanted) break;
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
    if (last.failed) this.reportFailure(last.value);
    this.explainEnd(last);
    if (!last.failed) return last.value;
    throw last.value;
  }

  private report({ failed, value }: Settled, isRetriable: boolean): void {
    const { call, isUnreported } = this;
    this.isUnreported = false;
    if (!isUnreported) return;
    const isAnswer = !isRetriable && (!failed || call.services.recognise(value) === 'permanent');
    this.budget.noteRetry(isAnswer, call.now);
  }

  private wantsAnother({ failed, value }: Settled): boolean {
    const { call, attempt } = this;
    const { services } = call;
    const { retryIf, retryOnResult, attempts } = this.settings;
    if (attempts === 1 || call.cancellation || call.committed) return false;
    if (!failed) return Boolean(services.ask('retryOnResult', () => retryOnResult?.(value)));

    const kind = call.classify(value);
    if (kind === 'cancelled') return false;
    if (call.get(RETRY_VETO)?.(value))
      return kind === 'transient' && attempt < attempts && this.announce('vetoed', value);
    if (isIdempotencyError(value) && classify(ownErrorIn(value)) !== 'transient') return false;
    const chosen = retryIf && services.ask('retryIf', () => Boolean(retryIf(value, attempt)));
    if (chosen !== undefined) return chosen;

    if (kind !== 'transient') return false;
    if (attempt >= attempts) return true;
    if (isExhausted(call, value)) return this.withhold('retried-below', value);
    if (serverAdvice(value).forbidden) return this.withhold('server-said-no', value);
    return true;
  }

  /** Waits and makes the next attempt. Gives nothing if it may not. */
  private async tryAgain(last: Settled): Promise<Settled | undefined> {
    const { call, budget } = this;
    const error = last.failed ? last.value : undefined;
    const transaction = openTransaction();
    if (transaction && (await unlessCancelled(call, () => transaction.isAborted(error)))) {
      this.isLeftToOuter = true;
      this.withhold('transaction-aborted', error);
      return undefined;
    }
    const circuit = call.reported(CIRCUIT);
    const stop = (reason: WithheldReason): Settled | undefined => void this.announce(reason, error);
    if (this.attempt >= this.settings.attempts) return undefined;
    if (circuit?.state === 'open') return stop('circuit-open');

    if (!this.isRepeatable(error, false)) return undefined;
    const delayMs = this.delayAfter(last.value);
    if (typeof delayMs === 'string') return stop(delayMs);
    if (delayMs >= call.remainingMs) return stop('deadline');
    const isFirst = this.previousDelayMs === undefined;
    if (isFirst) budget.trial.noteFailure(call.startedAt ?? call.now);
    if (!budget.tryRetry(call.now, isFirst, showsOverload(last.value))) {
      this.withhold('budget', error);
      return undefined;
    }

    call.emit<RetryEvent>({
      type: 'retry',
      ...named(budget.identity),
      attempt: this.attempt,
      delayMs,
      error,
    });
    this.previousDelayMs = delayMs;
    this.previousError = error;
    const waitMs = call.get(BACKOFF)?.(delayMs) ?? delayMs;
    const wait = (ms: number): Promise<boolean> => sleep(call, ms, (wake) => circuit?.onOpen(wake));
    const interruption = (): WithheldReason =>
      call.services.stopped ? 'shutdown' : 'circuit-open';
    if (!(await wait(waitMs))) return stop(interruption());
    const holdMs = budget.trial.holdMs(call.now) * (1 + Math.random() / 2);
    if (holdMs > 0 && holdMs < call.remainingMs / 2 && !(await wait(holdMs)))
      return stop(interruption());

    if (!this.isRepeatable(error, call.abandoned)) return undefined;

    const retry = call.derive({ attempt: this.attempt + 1 });
    const outcome = await outcomeOf(this.next(retry));
    // The failure that led here says more than the breaker's refusal.
    if (retry.startedAt === undefined && isResilienceError(outcome.value, 'CIRCUIT_OPEN')) {
      return stop('circuit-open');
    }
    if (this.isPoll(outcome)) return outcome;
    this.attempt++;
    this.isUnreported = retry.startedAt !== undefined;
    return outcome;
  }

  private isRepeatable(error: unknown, isStillRunning: boolean): boolean {
    const { call } = this;
    const { idempotent, safeOnly } = this.settings;
    const obstacle = obstacleToRepeat(call, idempotent, isStillRunning);
    if (obstacle) return this.withhold(obstacle, error);
    if (idempotent || !safeOnly || error === undefined) return true;
    const mayHaveActed =
      (call.reported(MAY_HAVE_ACTED) ?? 0) > 0 || call.services.isUncertain(error);
    return !mayHaveActed || this.withhold('outcome-unknown', error);
  }

  /** The backoff, or longer if the server asks for that; or why there is none. */
  private delayAfter(outcome: unknown): number | WithheldReason {
    const { backoff } = this.settings;
    const ownMs = this.backoffAfter(outcome);
    const { waitMs } = serverAdvice(outcome);
    if (ownMs === undefined || waitMs === undefined) return ownMs ?? 'backoff-failed';
    if (waitMs > this.maxDelayMs) return 'wait-too-long';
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
    const { attempt, call } = this;
    if (typeof backoff !== 'function')
      return backoffMs(backoff, attempt, this.previousDelayMs, Math.random);
    try {
      return parse(durationOrZero, backoff(attempt, outcome), 'the delay that it returned');
    } catch (error) {
      call.services.log.fault(
        `${this.budget.identity.policy} did not retry, as its backoff failed`,
        error,
      );
      return undefined;
    }
  }

  /** A retry that only finds its own first attempt still at work only polls, and counts as no attempt. */
  private isPoll({ failed, value }: Settled): boolean {
    if (!failed || !readError(value)?.inProgress) return false;
    const { now } = this.call;
    this.pollingSince ??= now;
    return ++this.polls <= MAX_POLLS && now - this.pollingSince < this.maxDelayMs;
  }

  private withhold(reason: WithheldReason, error: unknown): false {
    this.gaveUp = true;
    return this.announce(reason, error);
  }

  private announce(reason: WithheldReason, error: unknown): false {
    this.isExplained = true;
    const { identity } = this.budget;
    this.call.emit<RetryEvent>({ type: 'retry-withheld', ...named(identity), reason, error });
    return false;
  }

  private reportFailure(error: unknown): void {
    const { call, attempt } = this;
    if (this.isLeftToOuter) return;
    // An enclosing call's timeout is that call's own failure, which it may retry.
    if (call.cancellation && call.cancellation !== call.reported(TIMED_OUT)) return;
    if (this.gaveUp || attempt > 1) markExhausted(call, error);
  }

  /** Every call that has begun to retry ends with one event. */
  private explainEnd({ failed, value }: Settled): void {
    const { call, attempt: attempts } = this;
    if (this.isExplained || this.previousDelayMs === undefined) return;
    const identity = named(this.budget.identity);
    const error = failed ? value : undefined;
    if (this.gaveUp) {
      call.emit<RetryEvent>({ type: 'retry-exhausted', ...identity, attempts, error });
    } else if (!failed) {
      call.emit<RetryEvent>({
        type: 'retry-succeeded',
        ...identity,
        attempts,
        error: this.previousError,
      });
    } else if (call.cancellation) {
      this.announce(call.cancellation.timeoutMs === undefined ? 'cancelled' : 'deadline', error);
    } else {
      this.announce('not-retriable', error);
    }
  }
}
