import {
  fromEvent,
  isObservable,
  lastValueFrom,
  type Observable,
  takeUntil,
  tap,
  toArray,
} from 'rxjs';
import type { Call } from '../core/call.js';
import { currentCall, scopes } from '../core/context.js';
import type { Doubt } from '../core/doubt.js';
import { undeclaredObservable } from '../core/run-work.js';
import type { Scope } from '../core/scope.js';
import { ignore } from '../core/types.js';
import { unlessCancelled } from '../core/wait.js';
import type { Result } from './record.js';
import type { RecordKeeper } from './record-keeper.js';
import type { Transactions } from './transactions.js';

const MAX_VALUES = 10_000;

/** A `RangeError` is a bug to the policies, and so is not retried. */
class TooManyValuesError extends RangeError {
  constructor(method: string) {
    super(
      `${method} emitted more than ${MAX_VALUES} values, and was unsubscribed. An idempotent ` +
        'Observable is held in memory until it completes: emit batches, or only its result.',
    );
  }
}

/**
 * The runs of the method under one claim. They never overlap: an attempt that finds a timed-out
 * one still running waits for it, and takes its result if it succeeds.
 */
export class ExclusiveRuns {
  /** Settles, and never rejects, when the run in progress does. */
  running: Promise<void> | undefined;
  /** How the latest run ended. */
  last: Result | undefined;
  /** Whether some run ended without anyone knowing what it had done. */
  uncertain = false;
  /** Whether a run was refused a downstream key. A rerun could give it to the wrong effect. */
  isBarred = false;
  private endedLate = false;
  private scope: Scope | undefined;

  constructor(
    private readonly method: (call: Call) => Promise<Result>,
    private readonly keeper: RecordKeeper,
    readonly transactions: Transactions | undefined,
    readonly doubt: Doubt,
  ) {}

  readonly work = async (call: Call): Promise<unknown> => {
    const { running } = this;
    if (running) await unlessCancelled(call, () => running);
    const { last } = this;
    if (last && (this.endedLate || this.transactions?.committed)) {
      if (last.kind !== 'error') return last.content;
      if (this.keeper.isFinal(last.content)) throw last.content;
    }
    const { operation } = call.invocation;
    if (this.uncertain && operation) operation.recovered = true;
    return this.run(call);
  };

  /** A policy further in may have changed the method's result, or stood in for its failure. */
  answeredWith(content: unknown): Result {
    const { last, running } = this;
    if (!last || running || last.kind === 'error') return { kind: 'value', content };
    return (this.last = { ...last, content });
  }

  /** Whether the code that asks was started by the method. */
  isInside(): boolean {
    let scope = scopes.getStore();
    while (scope && scope !== this.scope) scope = scope.parent;
    return scope !== undefined;
  }

  private async run(call: Call): Promise<unknown> {
    const { transactions } = this;
    let finished = ignore;
    this.running = new Promise((resolve) => (finished = resolve));
    this.scope = scopes.getStore();
    try {
      this.last = await (transactions?.run(() => this.method(call)) ?? this.method(call));
      return this.last.content;
    } catch (error) {
      this.last = { kind: 'error', content: error };
      const wasCutOff = call.cancellation !== undefined || error instanceof TooManyValuesError;
      const mayHaveActed = this.doubt.exists || call.invocation.unsafeWrites > 0;
      if (!transactions && (wasCutOff || mayHaveActed || this.keeper.isUnknown(error)))
        this.uncertain = true;
      this.isBarred ||= !transactions && call.invocation.operation?.refusal !== undefined;
      throw error;
    } finally {
      this.endedLate = call.cancellation !== undefined;
      this.running = undefined;
      finished();
    }
  }
}

/** An idempotent Observable is one operation: nothing is emitted until all of it is recorded. */
export async function resultOf(returned: unknown, { invocation }: Call): Promise<Result> {
  const content: unknown = await returned;
  if (!isObservable(content)) return { kind: 'value', content };
  const { stream, site } = invocation;
  if (!stream && !site.isHandler) throw undeclaredObservable(invocation);
  return { kind: 'values', content: await collect(content, site.label) };
}

async function collect(source: Observable<unknown>, method: string): Promise<unknown[]> {
  const { signal } = currentCall();
  signal.throwIfAborted();
  let count = 0;
  const limit = tap(() => {
    if (++count > MAX_VALUES) throw new TooManyValuesError(method);
  });
  const aborted = fromEvent(signal, 'abort');
  const values = await lastValueFrom(source.pipe(takeUntil(aborted), limit, toArray()));
  signal.throwIfAborted();
  return values;
}
