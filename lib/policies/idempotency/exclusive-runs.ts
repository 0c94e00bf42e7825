import { fromEvent, lastValueFrom, type Observable, takeUntil, tap, toArray } from 'rxjs';
import {
  type Call,
  checkMayStream,
  currentCall,
  itemsOf,
  markContext,
  unlessCancelled,
  type WatchedCall,
  type Work,
} from '../../contract/index.js';
import { ignore } from '../../util/objects.js';
import type { RecordSerializer } from './record-serializer.js';
import type { Result } from './record.js';
import type { Steps } from './steps/steps.js';
import type { Transactions } from './transactions.js';

const MAX_VALUES = 10_000;

/** A `RangeError` is a bug to the policies, and so is not retried. */
class TooManyValuesError extends RangeError {
  constructor(method: string) {
    super(
      `${method} emitted more than ${MAX_VALUES} values, and was unsubscribed. An idempotent ` +
        'stream is held in memory until it completes: emit batches, or only its result.',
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
  /** Whether the code that asks was started by the method. */
  isInside = (): boolean => false;

  constructor(
    private readonly method: (call: Call, work: Work) => Promise<Result>,
    private readonly records: RecordSerializer,
    readonly transactions: Transactions | undefined,
    readonly effects: WatchedCall,
    private readonly steps: Steps,
  ) {}

  /** Whether a run, or one of its steps, may have acted unseen. */
  get inDoubt(): boolean {
    return this.uncertain || this.steps.inDoubt;
  }

  readonly wrap =
    (work: Work) =>
    async (call: Call): Promise<unknown> => {
      const { running } = this;
      if (running) await unlessCancelled(call, () => running);
      const { last } = this;
      if (last && (this.endedLate || this.transactions?.committed)) {
        if (last.kind !== 'error') return last.content;
        if (this.records.isFinal(last.content)) throw last.content;
      }
      if (this.uncertain) this.effects.markRecovered();
      return this.run(call, work);
    };

  /** A policy further in may have changed the method's result, or stood in for its failure. */
  answeredWith(content: unknown): Result {
    const { last, running } = this;
    if (!last || running || last.kind === 'error') return { kind: 'value', content };
    return Object.is(last.content, content) ? last : (this.last = { ...last, content });
  }

  private async run(call: Call, work: Work): Promise<unknown> {
    const { transactions } = this;
    let finished = ignore;
    this.running = new Promise((resolve) => (finished = resolve));
    this.isInside = markContext();
    try {
      this.last = await (transactions?.run(() => this.method(call, work)) ??
        this.method(call, work));
      return this.last.content;
    } catch (error) {
      this.last = { kind: 'error', content: error };
      const wasCutOff = call.cancellation !== undefined || error instanceof TooManyValuesError;
      if (!transactions && (wasCutOff || this.effects.inDoubt || this.records.isUnknown(error)))
        this.uncertain = true;
      this.isBarred ||= !transactions && this.effects.wasRefusedKey;
      throw error;
    } finally {
      this.endedLate = call.cancellation !== undefined;
      this.running = undefined;
      finished();
    }
  }
}

/** An idempotent stream is one operation: nothing is emitted until all of it is recorded. */
export async function resultOf(work: Work, call: Call): Promise<Result> {
  const content: unknown = await work(call);
  const items = itemsOf(call, content);
  if (!items) return { kind: 'value', content };
  checkMayStream(call);
  return { kind: 'values', content: await collect(items, call.label) };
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
