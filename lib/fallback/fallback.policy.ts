import { isObservable, lastValueFrom } from 'rxjs';
import { Call, type Work } from '../core/call.js';
import { isIdempotencyError, readError } from '../core/classify.js';
import { noteDegraded } from '../core/degradations.js';
import { indexOfUsedStream } from '../core/one-shot.js';
import { parse } from '../core/options.js';
import type { Passage } from '../core/passage.js';
import { SteppingPolicy } from '../core/policy.js';
import { runWork } from '../core/run-work.js';
import type { UserValue } from '../core/types.js';
import { type FallbackOptions, fallbackSchema, type FallbackSettings } from './fallback.options.js';
import { StaleCache } from './stale-cache.js';

export interface Alternative extends FallbackSettings {
  readonly source: StaleCache | ((error: unknown, call: Call) => unknown);
  /** For a function: how many of the method's arguments it reads. */
  readonly arity?: number;
  /** On a route with `@Res()`, where nothing else would send what it returns. */
  readonly sends?: boolean;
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
    const keys = this.keepsResults ? staleKeys(alternatives, call) : undefined;
    return new SafetyNet(call, alternatives, keys);
  }
}

/** For each alternative, the key of its stale result. */
type StaleKeys = (string | undefined)[];

function staleKeys(alternatives: readonly Alternative[], { invocation }: Call): StaleKeys {
  return alternatives.map(({ source }) =>
    source instanceof StaleCache ? source.keyFor(invocation) : undefined,
  );
}

class SafetyNet implements Passage {
  constructor(
    readonly call: Call,
    private readonly alternatives: readonly Alternative[],
    private readonly keys: StaleKeys | undefined,
  ) {}

  succeeded(value: unknown): void {
    if (this.keys) this.remember(value, this.keys);
  }

  async failed(first: unknown): Promise<unknown> {
    const { call, keys } = this;
    let error = first;
    for (const [index, alternative] of this.alternatives.entries()) {
      const key = keys?.[index];
      const isHandled = handles(alternative, call, error);
      if (alternative.source instanceof StaleCache && key !== undefined) {
        // What was deleted, or is no longer allowed, must not come back in the next outage.
        const isDenied = [first, error].some((it) => readError(it)?.denied);
        if (isDenied || (!isHandled && isAnswer(call, first))) alternative.source.forget(key);
      }
      const work = isHandled && canStandIn(alternative, call) && workOf(alternative, key, error);
      if (!work) continue;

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

  private remember(value: unknown, keys: StaleKeys): void {
    const { invocation } = this.call;
    invocation.afterOutput(() => {
      const good = invocation.stream?.flowing ? invocation.stream.lastGood : { value };
      // A replay, or a result built on a fallback, would make old data look fresh.
      if (!good || invocation.degradations || invocation.answeredBy === 'replay') return;
      this.alternatives.forEach(({ source }, index) => {
        const key = keys[index];
        if (source instanceof StaleCache && key !== undefined) source.remember(key, good.value);
      });
    });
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
  const kind = host.classify(error);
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
  key: string | undefined,
  error: unknown,
): Work | undefined {
  if (!(source instanceof StaleCache)) return (call) => source(error, call);
  if (key === undefined) return undefined;
  const entry = source.recall(key);
  return entry && (() => entry.value);
}

function announce(call: Call, label: string, error: unknown): void {
  const { invocation } = call;
  invocation.answeredBy = 'fallback';
  noteDegraded(call, label);
  invocation.emit({ type: 'fallback', policy: invocation.site.label, label, error });
}
