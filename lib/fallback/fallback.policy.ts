import { isObservable, lastValueFrom } from 'rxjs';
import { Call, type Work } from '../core/call.js';
import { isIdempotencyError, readError } from '../classify/classify.js';
import { noteDegraded } from '../core/degradations.js';
import { indexOfUsedStream } from '../core/one-shot.js';
import { parse } from '../core/options.js';
import type { Passage } from '../core/passage.js';
import { SteppingPolicy } from '../core/policy.js';
import { runWork } from '../core/run-work.js';
import type { UserValue } from '../core/types.js';
import { type FallbackOptions, fallbackSchema, type FallbackSettings } from './fallback.options.js';
import { StaleCache, type StaleRead } from './stale-cache.js';

export interface Alternative extends FallbackSettings {
  readonly source: StaleCache | ((error: unknown, call: Call) => unknown);
  /** For a function: how many of the method's arguments it reads. */
  readonly arity?: number;
  /** On a route with `@Res()`, where nothing else would send what it returns. */
  readonly sends?: boolean;
  /** On a route that can reach its response, and may have described a body that never came. */
  readonly touchesResponse?: boolean;
}

/** Tries its alternatives in order, each as a `catch` around the ones before it. */
export class Alternatives extends SteppingPolicy {
  private readonly keepsResults: boolean;

  constructor(private readonly alternatives: readonly Alternative[]) {
    super();
    this.keepsResults = alternatives.some(({ source }) => source instanceof StaleCache);
  }

  /** @internal */
  step(call: Call): Passage {
    const { alternatives } = this;
    const reads = this.keepsResults
      ? alternatives.map(({ source }) =>
          source instanceof StaleCache ? source.begin(call.invocation) : undefined,
        )
      : undefined;
    const undo = alternatives[0]?.touchesResponse
      ? call.invocation.route?.writer?.mark()
      : undefined;
    return new SafetyNet(call, alternatives, reads, undo);
  }
}

class SafetyNet implements Passage {
  constructor(
    readonly call: Call,
    private readonly alternatives: readonly Alternative[],
    /** For each alternative that keeps results. */
    private readonly reads: (StaleRead | undefined)[] | undefined,
    private readonly resetResponse: (() => void) | undefined,
  ) {
    if (!reads) return;
    call.invocation.recorder = {
      add: (value) => {
        for (const read of reads) read?.add(value);
      },
      complete: () => {
        for (const read of reads) read?.complete(true);
      },
    };
  }

  succeeded(value: unknown): void {
    const { reads } = this;
    if (!reads) return;
    const { invocation } = this.call;
    for (const read of invocation.stream?.flowing ? [] : reads) {
      read?.add(value);
      read?.complete(false);
    }
    // A source may complete just after its subscriber has left.
    invocation.afterOutput(() => {
      void Promise.resolve().then(() => {
        this.endReads();
      });
    });
  }

  async failed(first: unknown): Promise<unknown> {
    const { call, reads } = this;
    this.endReads();
    const isDenied = (error: unknown): boolean => readError(error)?.denied === true;
    let error = first;
    // What was deleted, or is no longer allowed, must not come back in the next outage.
    this.alternatives.forEach((alternative, index) => {
      const read = reads?.[index];
      if (
        read &&
        (isDenied(first) || (isAnswer(call, first) && !handles(alternative, call, first)))
      ) {
        read.cache.erase(read.key);
      }
    });
    for (const [index, alternative] of this.alternatives.entries()) {
      const read = reads?.[index];
      if (isDenied(error)) read?.cache.erase(read.key);
      const applies = handles(alternative, call, error) && canStandIn(alternative, call);
      const work = applies && workOf(alternative, read, error);
      if (!work) continue;

      this.resetResponse?.();
      const fallback = new Call(call.invocation, call.scope, work);
      fallback.isFallback = true;
      try {
        call.invocation.tick();
        const answer = await runWork(fallback, () => {
          announce(call, alternative.label, first);
        });
        if (alternative.sends) await send(call, alternative, answer);
        return answer;
      } catch (thrown) {
        error = thrown;
      }
    }
    throw error;
  }

  private endReads(): void {
    for (const read of this.reads ?? []) read?.cache.end(read);
  }
}

/** Answers with `fallback(error)` when what is inside it fails. */
export class FallbackPolicy extends Alternatives {
  constructor(fallback: (error: UserValue) => unknown, options: FallbackOptions = {}) {
    const settings = parse(fallbackSchema, options, 'FallbackPolicy');
    super([{ ...settings, source: (error) => fallback(error) }]);
  }
}

function handles({ handleIf }: Alternative, call: Call, error: unknown): boolean {
  if (call.cancellation || isIdempotencyError(error)) return false;
  const { host } = call.invocation.site;
  const kind = call.classify(error);
  if (kind === 'cancelled') return false;
  return (handleIf && host.ask('handleIf', () => Boolean(handleIf(error)))) ?? kind !== 'permanent';
}

/** Not after a part of the response has left, nor with a stream that the method has used. */
function canStandIn({ arity = 0 }: Alternative, { invocation, args }: Call): boolean {
  if (invocation.route?.writer?.begun) return false;
  return indexOfUsedStream(args.slice(0, arity), invocation.abandonedRuns > 0) < 0;
}

async function send({ invocation }: Call, { arity }: Alternative, answer: unknown): Promise<void> {
  const value = isObservable(answer) ? await lastValueFrom(answer) : answer;
  // A function that returns nothing answers by itself, as the handler does.
  if (value !== undefined || arity === undefined) invocation.route?.writer?.send(value);
}

function isAnswer({ cancellation, invocation }: Call, error: unknown): boolean {
  if (cancellation || isIdempotencyError(error)) return false;
  return invocation.site.host.classify(error) === 'permanent';
}

function workOf(
  { source }: Alternative,
  read: StaleRead | undefined,
  error: unknown,
): Work | undefined {
  if (!(source instanceof StaleCache)) return (call) => source(error, call);
  return read && source.recall(read.key);
}

function announce(call: Call, label: string, error: unknown): void {
  const { invocation } = call;
  invocation.answeredBy = 'fallback';
  noteDegraded(call, label);
  invocation.emit({ type: 'fallback', policy: invocation.site.label, label, error });
}
