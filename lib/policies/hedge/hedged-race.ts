import {
  type Call,
  CIRCUIT,
  type Fork,
  lostRaceReason,
  named,
  type Next,
  obstacleToRepeat,
  type PolicyEvent,
  ResilienceConfigError,
} from '../../contract/index.js';
import type { RetryBudget } from '../../support/retry-budget.js';
import type { LearntDuration } from '../../support/stats/learnt-duration.js';
import { wasStalled, watchForStalls } from '../../support/time/stalls.js';
import type { TimerHandle, TimerList } from '../../support/time/timer-list.js';
import { ignore } from '../../util/objects.js';

export type HedgeEvent = PolicyEvent &
  ({ readonly type: 'hedge'; readonly hedge: number } | { readonly type: 'hedge-withheld' });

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
  private readonly running = new Set<Fork>();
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
    this.startedAt = call.now;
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
    const attempt = call.derive({ attempt: call.attempt + this.hedges }).fork();
    this.running.add(attempt);
    if (this.hedges < rules.maxHedges) {
      // The promise carries the caller's async context, which a shared timer does not have.
      void new Promise<void>((due) => {
        this.timer = rules.timers?.start(call.now, due);
      }).then(() => {
        this.hedge();
      });
    }
    this.next(attempt).then(
      (value) => {
        this.answered(attempt, value);
      },
      (error: unknown) => {
        this.failed(attempt, error);
      },
    );
  }

  private hedge(): void {
    const { call } = this;
    const { budget } = this.rules;
    const isStruggling = (call.reported(CIRCUIT)?.state ?? 'closed') !== 'closed';
    if (this.over || call.cancellation || call.committed || isStruggling) return;
    if (obstacleToRepeat(call, this.rules.idempotent, true)) return;
    if (!budget.tryWithdraw(call.tick())) {
      call.emit<HedgeEvent>({ type: 'hedge-withheld', ...named(budget.identity) });
      return;
    }
    call.emit<HedgeEvent>({ type: 'hedge', ...named(budget.identity), hedge: ++this.hedges });
    this.launch();
  }

  private answered(attempt: Fork, value: unknown): void {
    if (this.over) return;
    // If a hedge won, the first attempt would have taken at least this long.
    const time = this.call.now;
    const { learnt } = this.rules;
    if (learnt) watchForStalls(time);
    if (learnt && !wasStalled(this.startedAt, time)) learnt.record(time - this.startedAt, time);
    this.finish(attempt);
    this.resolve(value);
  }

  private failed(attempt: Fork, error: unknown): void {
    if (this.over) return;
    const { call } = this;
    // A hedge that was refused a key has not heard from the dependency.
    const isAnswer =
      call.services.classify(error) === 'permanent' && !(error instanceof ResilienceConfigError);
    const isFinal = call.cancellation ?? isAnswer;
    // A hedge that was shed says less than the failure of an attempt that ran.
    if (isFinal || attempt.startedAt !== undefined || !this.failure) this.failure = { error };
    this.running.delete(attempt);
    attempt.end();
    if (!isFinal && this.running.size > 0) return;
    this.finish(attempt);
    this.reject(this.failure.error);
  }

  private finish(winner: Fork): void {
    this.over = true;
    if (this.timer) this.rules.timers?.stop(this.timer);
    this.running.delete(winner);
    winner.end();
    for (const loser of this.running) {
      if (this.call.cancellation?.shallow) loser.end();
      else loser.cancel({ reason: lostRaceReason() });
    }
  }
}
