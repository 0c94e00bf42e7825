import { causeChain } from '../../classify/cause-chain.js';
import { isHttpException, statusOf } from '../../classify/http-errors.js';
import { serverAdvice } from '../../classify/server-advice.js';
import {
  type Call,
  named,
  type Next,
  now,
  type PolicyEvent,
  type Work,
} from '../../contract/index.js';
import { guarded } from '../../util/objects.js';
import type { Quota } from './quota.js';
import type { Use } from './rate-limit.options.js';

/** For a 429 that does not say how long to wait. */
const DEFAULT_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 600_000;

export interface PauseEvent extends PolicyEvent {
  readonly type: 'rate-limit-paused';
  readonly pauseMs: number;
}

/** The rest of the chain, with a 429 from it pausing the quota. */
export function pausing(quota: Quota, next: Next, use: Use): Next {
  return (call) => {
    let last: unknown;
    const hear = (outcome: unknown): void => {
      // Our own routes' 429 says nothing of the dependency.
      const isRefusal = causeChain(outcome).some((it) =>
        guarded(() => !isHttpException(it) && statusOf(it) === 429),
      );
      if (!isRefusal || outcome === last) return;
      last = outcome;
      const pauseMs = Math.ceil(
        Math.min(LONGEST_PAUSE_MS, serverAdvice(outcome).waitMs ?? DEFAULT_PAUSE_MS),
      );
      quota.pause(now() + pauseMs);
      use.booking?.pause(pauseMs);
      call.emit<PauseEvent>({ type: 'rate-limit-paused', ...named(quota.identity), pauseMs });
    };
    const hearResult = (result: unknown): void => {
      if (result instanceof Response) hear(result);
    };
    // A fetch client's retries are inside its limit, so each attempt is watched too.
    const wrap =
      (work: Work) =>
      (attempt: Call): unknown => {
        const result = work(attempt);
        if (result instanceof Promise) result.then(hearResult, hear);
        return result;
      };
    return next(call.derive({ wrap })).catch((error: unknown) => {
      hear(error);
      throw error;
    });
  };
}
