import type { Call } from '../core/call.js';
import { CANCELLABLE, type Policy } from '../core/policy.js';
import { ignore } from '../core/types.js';
import { unlessCancelled } from '../core/wait.js';
import type { Link, LinkDescription } from '../pipeline/pipeline.js';
import type { Exchange } from './exchange.js';
import { isIdempotentMethod } from './outgoing-request.js';

type Adapter = (policy: Policy, settings: LinkDescription['settings']) => Policy['intercept'];

function exchangeOf({ invocation }: Call): Exchange {
  return invocation.target as Exchange;
}

/** Leaves the stage out for a body that can be sent only once, which may take reading to find. */
function ifRepeatable(intercept: Policy['intercept']): Policy['intercept'] {
  return async (call, next) => {
    const { outgoing } = exchangeOf(call);
    const { body } = outgoing;
    // A body that cannot be read fails its attempt.
    if (body instanceof Promise) await unlessCancelled(call, () => body.catch(ignore));
    return outgoing.isStream ? next(call) : intercept(call, next);
  };
}

/** Each stage as it applies to a request. The others apply as they are. */
const ADAPTERS: Partial<Record<string, Adapter>> = {
  retry: (policy, settings) =>
    ifRepeatable((call, next) => {
      const exchange = exchangeOf(call);
      const { request, hasIdempotencyKey } = exchange.outgoing;
      exchange.isDeclaredSafe = settings.idempotent === true;
      const isSafe = exchange.isDeclaredSafe || isIdempotentMethod(request.method);
      if (!isSafe && !hasIdempotencyKey) return next(call);
      if (!isSafe) call.invocation.forbidsRetry = () => exchange.lostKey;
      return policy.intercept(call, (attempt) => {
        exchange.round++;
        return next(attempt);
      });
    }),
  // A key is not enough here: the server would refuse the duplicate, and that would be the answer.
  hedge: (policy, settings) =>
    ifRepeatable((call, next) => {
      const { request } = exchangeOf(call).outgoing;
      const isSafe = settings.idempotent === true || isIdempotentMethod(request.method);
      return isSafe ? policy.intercept(call, next) : next(call);
    }),
  // A critical breaker has no partitions, and speaks for the base URL's origin alone.
  circuitBreaker: (policy, settings) => (call, next) =>
    settings.critical && exchangeOf(call).outgoing.isForeign
      ? next(call)
      : policy.intercept(call, next),
};

function adapt(link: Link): Link {
  const [stage] = link.describes;
  const intercept = stage && ADAPTERS[stage.kind]?.(link.policy, stage.settings);
  const policy = intercept && { [CANCELLABLE]: true, intercept };
  return policy ? { ...link, policy } : link;
}

function isRateLimit({ describes }: Link): boolean {
  return describes[0]?.kind === 'outboundRateLimit';
}

/** A method's chain, but with the rate limit outermost. */
export function standardStack(links: Link[]): Link[] {
  return [...links.filter(isRateLimit), ...links.filter((link) => !isRateLimit(link)).map(adapt)];
}
