import { Call, invocationsFrom, type Work } from '../core/call.js';
import { isIdempotencyError, readError } from '../core/classify.js';
import { parse } from '../core/options.js';
import { CANCELLABLE, type Next, type Policy } from '../core/policy.js';
import { runWork } from '../core/run-work.js';
import type { UserValue } from '../core/types.js';
import { type FallbackOptions, fallbackSchema, type FallbackSettings } from './fallback.options.js';
import { StaleCache } from './stale-cache.js';

export interface Alternative extends FallbackSettings {
  readonly source: StaleCache | ((error: unknown, call: Call) => unknown);
}

/** Tries its alternatives in order, each as a `catch` around the ones before it. */
export class Alternatives implements Policy {
  /** @internal */
  readonly [CANCELLABLE] = true;
  private readonly keepsResults: boolean;

  constructor(private readonly alternatives: readonly Alternative[]) {
    this.keepsResults = alternatives.some(({ source }) => source instanceof StaleCache);
  }

  intercept(call: Call, next: Next): Promise<unknown> {
    if (!this.keepsResults) {
      return next(call).then(undefined, (error: unknown) => this.recover(call, error, []));
    }
    const keys = this.alternatives.map(({ source }) =>
      source instanceof StaleCache ? source.keyFor(call.invocation) : undefined,
    );
    return next(call).then(
      (value) => {
        this.remember(call, value, keys);
        return value;
      },
      (error: unknown) => this.recover(call, error, keys),
    );
  }

  private remember({ invocation }: Call, value: unknown, keys: (string | undefined)[]): void {
    invocation.afterOutput(() => {
      const good = invocation.stream?.flowing ? invocation.stream.lastGood : { value };
      // A replay, or a result built on a fallback, would make old data look fresh.
      if (!good || invocation.degraded || invocation.answeredBy === 'replay') return;
      this.alternatives.forEach(({ source }, index) => {
        const key = keys[index];
        if (source instanceof StaleCache && key !== undefined) source.remember(key, good.value);
      });
    });
  }

  private async recover(
    call: Call,
    first: unknown,
    keys: (string | undefined)[],
  ): Promise<unknown> {
    let error = first;
    for (const [index, alternative] of this.alternatives.entries()) {
      if (!handles(alternative, call, error)) continue;
      const work = workOf(alternative, keys[index], error, first);
      if (!work) continue;

      const fallback = new Call(call.invocation, call.scope, work);
      fallback.isFallback = true;
      try {
        call.invocation.tick();
        return await runWork(fallback, () => {
          announce(call, alternative.label, first);
        });
      } catch (thrown) {
        error = thrown;
      }
    }
    throw error;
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

function workOf(
  { source }: Alternative,
  key: string | undefined,
  error: unknown,
  first: unknown,
): Work | undefined {
  if (!(source instanceof StaleCache)) return (call) => source(error, call);
  // Access that has been withdrawn must not live on in the cache.
  if (key === undefined || readError(first)?.denied || readError(error)?.denied) return undefined;
  const entry = source.recall(key);
  return entry && (() => entry.value);
}

function announce(call: Call, label: string, error: unknown): void {
  const { invocation } = call;
  invocation.answeredBy = 'fallback';
  for (const affected of invocationsFrom(call)) affected.degraded = true;
  invocation.inbound?.noteDegraded(label);
  invocation.emit({ type: 'fallback', policy: invocation.site.label, label, error });
}
