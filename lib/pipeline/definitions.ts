import { ResilienceConfigError } from '../classify/errors.js';
import type { MessageEvent } from '../consumers/events.js';
import type { PolicyDefinition } from '../contract/definition.js';
import type { FleetEvent } from '../fleet/fleet-link.js';
import type { OverloadEvent } from '../overload/events.js';
import type { BulkheadEvent } from '../policies/bulkhead/bulkhead.policy.js';
import { bulkhead } from '../policies/bulkhead/definition.js';
import type { BreakerEvent, RejectionEvent } from '../policies/circuit-breaker/breaker.js';
import { circuitBreaker } from '../policies/circuit-breaker/definition.js';
import type { CoalesceEvent } from '../policies/coalesce/coalesce.policy.js';
import { coalesce } from '../policies/coalesce/definition.js';
import { degrade, fallback } from '../policies/fallback/definition.js';
import type { FallbackEvent } from '../policies/fallback/fallback.policy.js';
import { hedge } from '../policies/hedge/definition.js';
import type { HedgeEvent } from '../policies/hedge/hedged-race.js';
import { idempotent } from '../policies/idempotency/definition.js';
import type { IdempotencyEvent } from '../policies/idempotency/idempotency.policy.js';
import { outboundRateLimit } from '../policies/rate-limit/definition.js';
import type { RateLimitEvent } from '../policies/rate-limit/rate-limit.policy.js';
import { retry } from '../policies/retry/definition.js';
import type { RetryEvent } from '../policies/retry/retry.events.js';
import type { TimeoutEvent } from '../policies/timeout/countdown.js';
import { attemptTimeout, idleTimeout, totalTimeout } from '../policies/timeout/definition.js';
import type { ChangeEvent } from './live-changes.js';

/** This is the pipeline's order, outermost first. */
export const BUILT_IN: readonly PolicyDefinition[] = [
  degrade,
  fallback,
  totalTimeout,
  coalesce,
  idempotent,
  retry,
  hedge,
  circuitBreaker,
  outboundRateLimit,
  bulkhead,
  idleTimeout,
  attemptTimeout,
];

type CallEvent =
  | FallbackEvent
  | TimeoutEvent
  | CoalesceEvent
  | IdempotencyEvent
  | RetryEvent
  | HedgeEvent
  | RejectionEvent
  | RateLimitEvent
  | BulkheadEvent;

/** Something a policy did. Those that belong to a call also name its `method`. */
export type ResilienceEvent =
  | (CallEvent & { readonly method: string })
  | BreakerEvent
  | FleetEvent
  | MessageEvent
  | OverloadEvent
  | ChangeEvent;

export function kindOf({ kind, key }: PolicyDefinition): string {
  return kind ?? key;
}

/** The list with a user's definitions in their places. Those in one place go by their keys. */
export function withDefinitions(
  known: readonly PolicyDefinition[],
  added: readonly PolicyDefinition[] = [],
): readonly PolicyDefinition[] {
  const all = [...new Set([...known, ...added])];
  const own = all.filter((it) => !BUILT_IN.includes(it)).sort((a, b) => (a.key < b.key ? -1 : 1));
  const withInner = (outer: PolicyDefinition): PolicyDefinition[] => [
    outer,
    ...own.filter(({ inside = 'attemptTimeout' }) => inside === kindOf(outer)).flatMap(withInner),
  ];
  for (const definition of own) {
    const { key, decorator, inspect } = definition;
    const others = all.filter((it) => it !== definition);
    const isTaken = key === 'policies' || others.some((it) => [it.key, it.kind].includes(key));
    if (isTaken)
      throw new ResilienceConfigError(`@${decorator}`, `another policy has the key "${key}".`);
    if (inspect && others.some((it) => it.inspect?.section === inspect.section)) {
      throw new ResilienceConfigError(
        `@${decorator}`,
        `another policy has the section "${inspect.section}".`,
      );
    }
  }
  const list = BUILT_IN.flatMap(withInner);
  const lost = own.find((it) => !list.includes(it));
  if (!lost) return list;
  throw new ResilienceConfigError(
    `@${lost.decorator}`,
    `"inside" must be one of: ${list.map(kindOf).join(', ')}.`,
  );
}
