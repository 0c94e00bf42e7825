import { isObservable, lastValueFrom } from 'rxjs';
import { isIdempotencyError } from '../../classify/classify.js';
import {
  ANSWERED_BY,
  type Call,
  createHooks,
  DEGRADED,
  type Method,
  type Outcome,
  type Policy,
  type PolicyEvent,
  routeOf,
  type Work,
  writerOf,
} from '../../contract/index.js';
import { indexOfUsedStream } from '../../support/values/one-shot.js';
import type { FallbackSettings } from './fallback.options.js';

type WithheldReason = 'response-begun' | 'stream-used' | 'nothing-stored';

export type FallbackEvent = PolicyEvent & { readonly label: string; readonly error: unknown } & (
    | { readonly type: 'fallback' }
    | { readonly type: 'fallback-failed' }
    | { readonly type: 'fallback-withheld'; readonly reason: WithheldReason }
  );

export interface Alternative extends FallbackSettings {
  readonly method?: Method;
  /** For a function: how many of the method's arguments it reads. */
  readonly arity?: number;
}

/** The error that a fallback threw, and the method's own failure before it. */
export const FAILURE: Outcome<{ readonly first: unknown; readonly latest?: unknown }> = {};

export function firstFailure(call: Call, error: unknown): unknown {
  const failure = call.reported(FAILURE);
  return failure && failure.latest === error ? failure.first : error;
}

/** Answers with `source(error)` when what is inside it fails. */
export function fallbackPolicy(
  alternative: Alternative,
  source: (error: unknown, call: Call) => unknown,
): Policy {
  const hooks = createHooks<(() => void) | undefined>({
    onFailure: (call, resetResponse, error) =>
      applies(alternative, call, error)
        ? standIn(alternative, call, error, (it) => source(error, it), resetResponse)
        : undefined,
  });
  return {
    cooperative: true,
    intercept: (call) => call.admit(hooks, markResponse(alternative, call)),
  };
}

/** A handler that can reach its response may describe a body that never comes. */
export function markResponse({ method }: Alternative, call: Call): (() => void) | undefined {
  return method?.takesResponse ? routeOf(call)?.writer?.mark() : undefined;
}

export function handles({ handleIf }: Alternative, call: Call, error: unknown): boolean {
  if (call.cancellation || isIdempotencyError(error)) return false;
  const kind = call.classify(error);
  if (kind === 'cancelled') return false;
  return (
    (handleIf && call.services.ask('handleIf', () => Boolean(handleIf(error)))) ??
    kind !== 'permanent'
  );
}

/** Not after a part of the response has left, nor with a stream that the method has used. */
export function applies(alternative: Alternative, call: Call, error: unknown): boolean {
  if (!handles(alternative, call, error)) return false;
  if (writerOf(call)?.begun) return withhold(alternative, call, 'response-begun', error);
  const isUnused =
    indexOfUsedStream(call.args.slice(0, alternative.arity ?? 0), call.abandoned) < 0;
  return isUnused || withhold(alternative, call, 'stream-used', error);
}

export function withhold(
  { label }: Alternative,
  call: Call,
  reason: WithheldReason,
  error: unknown,
): false {
  call.emit<FallbackEvent>({ type: 'fallback-withheld', policy: call.label, label, reason, error });
  return false;
}

export async function standIn(
  { label, method, arity }: Alternative,
  call: Call,
  error: unknown,
  work: Work,
  resetResponse: (() => void) | undefined,
): Promise<unknown> {
  const first = firstFailure(call, error);
  call.report(FAILURE, { first });
  resetResponse?.();
  call.tick();
  try {
    const answer = await call.run(work, () => {
      call.report(ANSWERED_BY, 'fallback');
      call.report(DEGRADED, [label]);
      call.emit<FallbackEvent>({ type: 'fallback', policy: call.label, label, error: first });
    });
    if (!method?.handlerSends) return answer;
    const value = isObservable(answer) ? await lastValueFrom(answer) : answer;
    // Nest sends nothing for such a route. A function that returns nothing answers by itself.
    if (value !== undefined || arity === undefined) routeOf(call)?.writer?.send(value);
    return answer;
  } catch (latest) {
    call.report(FAILURE, { first, latest });
    call.emit<FallbackEvent>({ type: 'fallback-failed', policy: call.label, label, error: latest });
    throw latest;
  }
}
