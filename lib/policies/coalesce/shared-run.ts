import {
  type Call,
  copyOf,
  copyOfError,
  type Fork,
  isExhausted,
  type Key,
  lostRaceReason,
  markExhausted,
  messageOf,
  type Next,
  ON_BLOCKED,
  PRIORITY,
} from '../../contract/index.js';

/** What one waiter gets. `alone` and `again` say that the outcome was of no use to it. */
export type Answer =
  | { readonly kind: 'value' | 'error'; readonly outcome: unknown }
  | { readonly kind: 'alone' | 'again' };

interface Waiter {
  readonly call: Call;
  readonly resolve: (answer: Answer) => void;
}

/** The nearest shared run that a call was made from. */
const ENCLOSING: Key<SharedRun> = { inherited: true, expired: (run) => run.isOver };

function rankOf(call: Call): number {
  return ['low', 'normal', 'critical'].indexOf(call.get(PRIORITY) ?? 'normal');
}

/** One run of the method, with its retries, and the calls that wait for it. */
export class SharedRun {
  isOver = false;
  readonly waiters = new Set<Waiter>();
  private readonly fork: Fork;
  private firstTimeoutAt = Infinity;
  /** Whether calls keep timing out on it, so that the next should try afresh. */
  private isStuck = false;
  /** The keys of the slots that it has had to wait for. */
  private readonly needs = new Set<Key<unknown>>();

  constructor(
    private readonly leader: Call,
    private readonly onOver: () => void,
  ) {
    const onBlocked = (held: Key<unknown>): void => {
      if (this.isOver || this.needs.has(held)) return;
      leader.get(ON_BLOCKED)?.(held);
      this.needs.add(held);
      for (const { call, resolve } of this.waiters)
        if (this.holdsUp(call)) resolve({ kind: 'alone' });
    };
    this.fork = leader.with(ENCLOSING, this).with(ON_BLOCKED, onBlocked).forkDetached();
  }

  hasRoom(maxWaiters: number): boolean {
    return !this.isStuck && this.waiters.size < maxWaiters;
  }

  /** Whether the run waits for this call, which must then not wait for the run. */
  waitsFor(call: Call): boolean {
    const waiting = new Set([call.get(ENCLOSING)]);
    for (const run of waiting)
      for (const it of run?.waiters ?? []) waiting.add(it.call.get(ENCLOSING));
    return waiting.has(this) || this.holdsUp(call);
  }

  /** The leader must be waiting by now, or nobody could stop the work. */
  start(next: Next): void {
    next(this.fork).then(this.settle.bind(this, 'value'), this.settle.bind(this, 'error'));
  }

  wait(call: Call): Promise<Answer> {
    const joinedAt = call.now;
    return call.wait<Answer>((resolve) => {
      const waiter = { call, resolve };
      const leave = call.join(this.fork);
      this.waiters.add(waiter);
      return () => {
        this.waiters.delete(waiter);
        leave();
        if (this.isOver) return;
        const { cancellation = { reason: lostRaceReason() } } = call;
        if (cancellation.timeoutMs !== undefined) {
          this.isStuck ||= joinedAt >= this.firstTimeoutAt;
          this.firstTimeoutAt = Math.min(this.firstTimeoutAt, call.tick());
        }
        if (this.waiters.size > 0) return;
        this.close();
        this.fork.cancel(cancellation);
      };
    });
  }

  /** The run can borrow only the slots of its leader's callers. */
  private holdsUp(call: Call): boolean {
    return [...this.needs].some((key) => call.get(key) && call.get(key) !== this.fork.get(key));
  }

  private close(): void {
    if (!this.isOver) this.onOver();
    this.isOver = true;
  }

  /** Every copy is made before the first waiter can change the original, which goes to that one. */
  private settle(kind: 'value' | 'error', outcome: unknown): void {
    const { fork, leader } = this;
    this.close();
    fork.end();
    const waiters = [...this.waiters];
    const isShared = waiters.some(({ call }) => call !== leader);
    const failure = isShared && kind === 'error' && fork.classify(outcome);
    let canCopy = true;
    const answers = waiters.map(({ call }, index): Answer => {
      // A signal among the leader's arguments, or its low priority, says nothing of the others.
      if (failure === 'cancelled' && call !== leader) return { kind: 'again' };
      if (failure === 'shed' && rankOf(call) > rankOf(leader)) return { kind: 'again' };
      if (index === 0) return { kind, outcome };
      if (kind === 'error') return { kind, outcome: this.errorFor(call, outcome) };
      try {
        if (canCopy) return { kind, outcome: copyOf(outcome).value };
      } catch (error) {
        canCopy = false;
        const text = `A result of ${call.label} is not shared, as ${messageOf(error)}. Each call runs by itself.`;
        call.services.log.warnOnce(text, `${call.label} not shared`);
      }
      return { kind: 'alone' };
    });
    for (const [index, answer] of answers.entries()) waiters[index]?.resolve(answer);
  }

  /** To run each call again for an error that cannot be copied would feed the outage. */
  private errorFor(call: Call, error: unknown): unknown {
    const copy = copyOfError(error);
    if (isExhausted(this.fork, error)) markExhausted(call, copy);
    return copy;
  }
}
