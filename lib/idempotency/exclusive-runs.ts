import { isObservable, lastValueFrom, type Observable, takeUntil, toArray, fromEvent } from 'rxjs';
import type { Call, Operation, Work } from '../core/call.js';
import { isUncertain } from '../core/classify.js';
import { currentCall } from '../core/context.js';
import { undeclaredObservable } from '../core/run-work.js';
import { ignore } from '../core/types.js';
import { unlessCancelled } from '../core/wait.js';
import type { Result } from './record.js';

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
  private endedLate = false;

  constructor(
    private readonly method: Work,
    private readonly operation: Operation,
    private readonly isFinal: (error: unknown) => boolean,
  ) {}

  readonly work = async (call: Call): Promise<unknown> => {
    const { running } = this;
    if (running) await unlessCancelled(call, () => running);
    const { last } = this;
    if (last && this.endedLate) {
      if (last.kind !== 'error') return last.content;
      if (this.isFinal(last.content)) throw last.content;
    }
    if (this.uncertain) this.operation.recovered = true;
    return this.run(call);
  };

  private async run(call: Call): Promise<unknown> {
    let finished = ignore;
    this.running = new Promise((resolve) => (finished = resolve));
    try {
      const content = await this.method(call);
      this.last = isObservable(content)
        ? { kind: 'values', content: await collect(content, call) }
        : { kind: 'value', content };
      return this.last.content;
    } catch (error) {
      this.last = { kind: 'error', content: error };
      if (call.cancellation || isUncertain(error)) this.uncertain = true;
      throw error;
    } finally {
      this.endedLate = call.cancellation !== undefined;
      this.running = undefined;
      finished();
    }
  }
}

/** An idempotent Observable is one operation: nothing is emitted until all of it is recorded. */
async function collect(source: Observable<unknown>, { invocation }: Call): Promise<unknown[]> {
  const { stream, site } = invocation;
  if (!stream && !site.isHandler) throw undeclaredObservable(site.label);
  const { signal } = currentCall();
  signal.throwIfAborted();
  const values = await lastValueFrom(source.pipe(takeUntil(fromEvent(signal, 'abort')), toArray()));
  signal.throwIfAborted();
  return values;
}
