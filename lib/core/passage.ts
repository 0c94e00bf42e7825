import type { Call } from './call.js';

/**
 * A call's way through one policy that lets it in at once. It does what a `.then` on `next(call)`
 * would, but all the passages of a chain share one promise: under `AsyncLocalStorage`, a promise
 * for each policy costs more time and memory than the policies themselves.
 */
export interface Passage {
  /** What the policies further in are given. */
  readonly call: Call;
  succeeded(value: unknown): void;
  /** May return a new outcome, to stand in for the failure. */
  failed(error: unknown): Promise<unknown> | undefined;
}

/** A policy either lets the call through, or answers with a promise of its own making. */
export type Step = Passage | Promise<unknown>;

/** The call that a step passes on, if it is a passage. */
export function passedOn(step: Step): Call | undefined {
  return (step as Partial<Passage>).call;
}

/** Takes an outcome out through the first `depth` passages, the innermost first. */
export function leave(
  outcome: Promise<unknown>,
  passages: readonly Step[],
  depth: number,
): Promise<unknown> {
  if (depth === 0) return outcome;
  return outcome.then(
    (value) => {
      while (depth > 0) (passages[--depth] as Passage).succeeded(value);
      return value;
    },
    (error: unknown) => {
      while (depth > 0) {
        const recovery = (passages[--depth] as Passage).failed(error);
        if (recovery) return leave(recovery, passages, depth);
      }
      throw error;
    },
  );
}

/** Takes one step by itself, outside a chain. */
export function pass(step: Step, next: (call: Call) => Promise<unknown>): Promise<unknown> {
  const inner = passedOn(step);
  return inner ? leave(next(inner), [step], 1) : (step as Promise<unknown>);
}
