import type { Call } from './call.js';

/**
 * A call's way through one policy that lets it in at once. It does what a `.then` on `next(call)`
 * would, but all the passages of a chain share one promise: under `AsyncLocalStorage`, a promise
 * for each policy costs more time and memory than the policies themselves.
 */
export interface Passage {
  /** What the policies further in are given. */
  readonly call: Call;
  /** The passage that this one is inside of. The chain sets it. */
  outer: Passage | undefined;
  succeeded(value: unknown): void;
  /** May return a new outcome, to stand in for the failure. */
  failed(error: unknown): Promise<unknown> | undefined;
}

/** A policy either lets the call through, or answers with a promise of its own making. */
export type Step = Passage | Promise<unknown>;

export function isPassage(step: Step): step is Passage {
  return (step as Partial<Passage>).call !== undefined;
}

/** Takes an outcome out through `innermost` and the passages around it. */
export function leave(outcome: Promise<unknown>, innermost: Passage | undefined): Promise<unknown> {
  if (!innermost) return outcome;
  return outcome.then(
    (value) => {
      for (let at: Passage | undefined = innermost; at; at = at.outer) at.succeeded(value);
      return value;
    },
    (error: unknown) => {
      for (let at: Passage | undefined = innermost; at; at = at.outer) {
        const recovery = at.failed(error);
        if (recovery) return leave(recovery, at.outer);
      }
      throw error;
    },
  );
}

/** Takes one step by itself, outside a chain. */
export function pass(step: Step, next: (call: Call) => Promise<unknown>): Promise<unknown> {
  return isPassage(step) ? leave(next(step.call), step) : step;
}
