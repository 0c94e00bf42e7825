import { isIdempotencyError, readError } from '../../classify/classify.js';
import { type Call, createHooks, type Policy } from '../../contract/index.js';
import {
  type Alternative,
  applies,
  FAILURE,
  firstFailure,
  handles,
  markResponse,
  standIn,
  withhold,
} from './fallback.policy.js';
import type { StaleCache, StaleRead } from './stale-cache.js';

const isDenied = (error: unknown): boolean => readError(error)?.denied === true;

/** Keeps each good result, and answers with it when a later call fails. */
export function stalePolicy(alternative: Alternative, cache: StaleCache): Policy {
  /** What was deleted, or is no longer allowed, must not come back in the next outage. */
  const eraseIfGone = (call: Call, { key }: StaleRead, error: unknown): void => {
    const isAnswer =
      !call.cancellation &&
      !isIdempotencyError(error) &&
      call.services.classify(error) === 'permanent';
    if (isDenied(error) || (isAnswer && !handles(alternative, call, error))) cache.erase(key);
  };
  const hooks = createHooks<{ read: StaleRead; resetResponse: (() => void) | undefined }>({
    onSuccess(call, { read }, value) {
      const failure = call.reported(FAILURE);
      if (failure) eraseIfGone(call, read, failure.first);
      if (call.committed) return;
      read.add(value);
      read.complete(false);
      cache.end(read);
    },
    onFailure(call, { read, resetResponse }, error) {
      cache.end(read);
      eraseIfGone(call, read, firstFailure(call, error));
      if (isDenied(error)) cache.erase(read.key);
      if (!applies(alternative, call, error)) return undefined;
      const recall = cache.recall(read.key);
      if (!recall) withhold(alternative, call, 'nothing-stored', error);
      return recall && standIn(alternative, call, error, recall, resetResponse);
    },
    onItem(_call, { read }, item) {
      read.add(item);
    },
    onComplete(_call, { read }) {
      read.complete(true);
    },
    onEnd(_call, { read }) {
      // A source may complete just after its subscriber has left.
      void Promise.resolve().then(() => {
        cache.end(read);
      });
    },
  });
  return {
    cooperative: true,
    intercept(call, next) {
      const read = cache.begin(call);
      return read
        ? call.admit(hooks, { read, resetResponse: markResponse(alternative, call) })
        : next(call);
    },
  };
}
