import { RETRY_VETO } from '../context/shared-keys.js';
import type { Options } from '../contract/definition.js';
import { unlessCancelled } from '../contract/waiting.js';
import { proceed } from '../core/admission.js';
import type { Call, Next, Policy } from '../core/contract.js';
import type { BuiltLink } from '../pipeline/pipeline.js';
import { ignore } from '../util/objects.js';
import type { Exchange } from './exchange.js';
import { isIdempotentMethod } from './outgoing-request.js';

type Adapter = (policy: Policy, settings: Options) => Policy['intercept'];

const exchangeOf = (call: Call): Exchange => call.target as Exchange;

/** Leaves the stage out for a body that can be sent only once, which may take reading to find. */
function ifRepeatable(intercept: Policy['intercept']): Policy['intercept'] {
  return async (call, next) => {
    const { outgoing } = exchangeOf(call);
    const { body } = outgoing;
    // A body that cannot be read fails its attempt.
    if (body instanceof Promise) await unlessCancelled(call, () => body.catch(ignore));
    return outgoing.isStream ? next(call) : proceed(intercept(call, next), next);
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
      const counted: Next = (attempt) => {
        exchange.round++;
        return next(attempt);
      };
      return proceed(
        policy.intercept(
          call.with(RETRY_VETO, () => !isSafe && exchange.lostKey),
          counted,
        ),
        counted,
      );
    }),
  // A key is not enough here: the server would refuse the duplicate, and that would be the answer.
  hedge: (policy, settings) =>
    ifRepeatable((call, next) => {
      const { request } = exchangeOf(call).outgoing;
      const isSafe = settings.idempotent === true || isIdempotentMethod(request.method);
      return isSafe ? policy.intercept(call, next) : next(call);
    }),
  // A breaker without partitions speaks for the base URL's origin alone.
  circuitBreaker: (policy, settings) => (call, next) =>
    !settings.partitionBy && exchangeOf(call).outgoing.isForeign
      ? next(call)
      : policy.intercept(call, next),
};

function adapt(link: BuiltLink): BuiltLink {
  const intercept = ADAPTERS[link.kind]?.(link.policy, link.settings);
  return intercept ? { ...link, policy: { cooperative: true, intercept } } : link;
}

/** A method's chain, but with the rate limit outermost. */
export function standardStack(links: BuiltLink[]): BuiltLink[] {
  const limits = links.filter(({ kind }) => kind === 'outboundRateLimit');
  return [...limits, ...links.filter((link) => !limits.includes(link)).map(adapt)];
}
