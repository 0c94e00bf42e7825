import type { Call } from '../core/call.js';
import { lostRaceReason } from '../core/client.js';
import { ResilienceConfigError } from '../core/errors.js';
import type { LearntDuration } from '../core/learnt-duration.js';
import { named } from '../core/partitions.js';
import type { Next } from '../core/policy.js';
import type { Scope } from '../core/scope.js';
import { wasStalled, watchForStalls } from '../core/stalls.js';
import type { TimerHandle, TimerList } from '../core/timer-list.js';
import { ignore } from '../core/types.js';
import { obstacleToRepeat } from '../retry/repeatable.js';
import type { RetryBudget } from '../retry/retry-budget.js';

interface Rules {
  readonly budget: RetryBudget;
  readonly maxHedges: number;
  readonly idempotent: boolean;
  /** Absent while a learnt delay has too few samples. */
  readonly timers: TimerList | undefined;
  readonly learnt: LearntDuration | undefined;
}

/** The attempts of one hedged call. The first answer wins; a failure waits for the others. */
export class HedgedRace {
  private readonly running = new Set<Scope>();
  private readonly startedAt: number;
  private hedges = 0;
  private over = false;
  private timer: TimerHandle | undefined;
  private failure: { error: unknown } | undefined;
  private resolve: (value: unknown) => void = ignore;
  private reject: (error: unknown) => void = ignore;

  constructor(
    private readonly call: Call,
    private readonly next: Next,
    private readonly rules: Rules,
  ) {
    this.startedAt = call.invocation.now;
  }

  run(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
      this.launch();
    });
  }

  private launch(): void {
    const { call, rules } = this;
    const scope = call.newScope();
    const attempt = call.derive(scope);
    attempt.attempt += this.hedges;
    this.running.add(scope);
    if (this.hedges < rules.maxHedges) {
      // The promise carries the caller's async context, which a shared timer does not have.
      void new Promise<void>((due) => {
        this.timer = rules.timers?.start(call.invocation.now, due);
      }).then(() => {
        this.hedge();
      });
    }
    this.next(attempt).then(
      (value) => {
        this.answered(scope, value);
      },
      (error: unknown) => {
        this.failed(scope, attempt, error);
      },
    );
  }

  private hedge(): void {
    const { call } = this;
    const { invocation } = call;
    const { budget } = this.rules;
    const isStruggling = invocation.gate !== undefined && invocation.gate.state !== 'closed';
    if (this.over || call.cancellation || invocation.stream?.flowing || isStruggling) return;
    if (obstacleToRepeat(call, this.rules.idempotent, true)) return;
    if (!budget.tryWithdraw(invocation.tick())) {
      invocation.emit({ type: 'hedge-withheld', ...named(budget.identity) });
      return;
    }
    invocation.emit({ type: 'hedge', ...named(budget.identity), hedge: ++this.hedges });
    this.launch();
  }

  private answered(scope: Scope, value: unknown): void {
    if (this.over) return;
    // If a hedge won, the first attempt would have taken at least this long.
    const time = this.call.invocation.now;
    const { learnt } = this.rules;
    if (learnt) watchForStalls(time);
    if (learnt && !wasStalled(this.startedAt, time)) learnt.record(time - this.startedAt, time);
    this.finish(scope);
    this.resolve(value);
  }

  private failed(scope: Scope, attempt: Call, error: unknown): void {
    if (this.over) return;
    const { call } = this;
    // A hedge that was refused a key has not heard from the dependency.
    const isAnswer =
      call.invocation.site.host.classify(error) === 'permanent' &&
      !(error instanceof ResilienceConfigError);
    const isFinal = call.cancellation ?? isAnswer;
    // A hedge that was shed says less than the failure of an attempt that ran.
    if (isFinal || attempt.startedAt !== undefined || !this.failure) this.failure = { error };
    this.running.delete(scope);
    scope.end();
    if (!isFinal && this.running.size > 0) return;
    this.finish(scope);
    this.reject(this.failure.error);
  }

  private finish(winner: Scope): void {
    this.over = true;
    if (this.timer) this.rules.timers?.stop(this.timer);
    this.running.delete(winner);
    winner.end();
    for (const loser of this.running) {
      if (this.call.invocation.interruption) loser.end();
      else loser.cancel({ reason: lostRaceReason() });
    }
  }
}
