import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import { standaloneServices } from '../context/services.js';
import type { PolicyDefinition } from '../contract/definition.js';
import { CompositePolicy } from '../core/chain.js';
import type { Policy } from '../core/contract.js';
import type { BulkheadOptions } from '../policies/bulkhead/bulkhead.options.js';
import { bulkhead } from '../policies/bulkhead/definition.js';
import type { CircuitBreakerOptions } from '../policies/circuit-breaker/circuit-breaker.options.js';
import { circuitBreaker } from '../policies/circuit-breaker/definition.js';
import { type FallbackOptions, fallbackSchema } from '../policies/fallback/fallback.options.js';
import { fallbackPolicy } from '../policies/fallback/fallback.policy.js';
import { hedge } from '../policies/hedge/definition.js';
import type { HedgeOptions } from '../policies/hedge/hedge.options.js';
import { outboundRateLimit } from '../policies/rate-limit/definition.js';
import type { OutboundRateLimitOptions } from '../policies/rate-limit/rate-limit.options.js';
import { retry } from '../policies/retry/definition.js';
import type { RetryOptions } from '../policies/retry/retry.options.js';
import {
  type LearntTimeout,
  limitSchema,
  validateTimeout,
} from '../policies/timeout/timeout.options.js';
import { TimeLimit } from '../policies/timeout/timeout.policy.js';
import { type Duration, name, options, parse } from '../support/options.js';
import type { UserValue } from '../util/objects.js';
import { createStates, NEEDS_DISTRIBUTED_STATE } from './shared-states.js';
import { settingsOf } from './stages.js';

/** A policy outside any application, with state of its own. */
function standalone(definition: PolicyDefinition, given: object, label: string): Policy[] {
  const settings = settingsOf(definition, given, label);
  const problem = settings.distributed ? NEEDS_DISTRIBUTED_STATE : definition.validate?.(settings);
  if (problem) throw new ResilienceConfigError(label, problem);
  const services = standaloneServices;
  const identity = { services, policy: (settings.name as string | undefined) ?? label };
  const link = definition.create(settings, {
    label,
    name: identity.policy,
    where: label,
    method: undefined,
    services,
    options: settings,
    moduleOptions: {},
    states: createStates(definition, settings, identity, {}) as never,
    isStacked: false,
    keep: (create) => create(),
    share: (create) => create(),
  });
  return link ? [link.policy] : [];
}

/** A policy for `compose`, from a definition of your own. Its state is its own. */
export function createPolicy(definition: PolicyDefinition, given: object = {}): CompositePolicy {
  return new CompositePolicy(standalone(definition, given, `${definition.decorator}Policy`));
}

const labelSchema = options({ name: v.optional(name, 'TimeoutPolicy') });

/** Cancels everything inside it once its time is up. */
export class TimeoutPolicy extends CompositePolicy {
  constructor(
    limit: Duration | LearntTimeout,
    label: {
      /** What its errors and events call it. Default: `'TimeoutPolicy'`. */
      name?: string;
    } = {},
  ) {
    const attempt = parse(limitSchema, limit, 'TimeoutPolicy', (it) =>
      validateTimeout({ attempt: it }),
    );
    super([
      new TimeLimit(parse(labelSchema, label, 'TimeoutPolicy').name, 'attempt').configure(attempt),
    ]);
  }
}

/** Runs what is inside it again after a transient failure. */
export class RetryPolicy extends CompositePolicy {
  constructor(given: RetryOptions = {}) {
    super(standalone(retry, given, 'RetryPolicy'));
  }
}

/** Starts a second attempt when the first is slow, and takes whichever succeeds first. */
export class HedgePolicy extends CompositePolicy {
  constructor(given: HedgeOptions = {}) {
    super(standalone(hedge, given, 'HedgePolicy'));
  }
}

/** Stops calling a dependency that keeps failing, and probes until it is back. */
export class CircuitBreakerPolicy extends CompositePolicy {
  constructor(given: CircuitBreakerOptions = {}) {
    super(standalone(circuitBreaker, given, 'CircuitBreakerPolicy'));
  }
}

/** Keeps calls within a dependency's quota. */
export class OutboundRateLimitPolicy extends CompositePolicy {
  constructor(given: OutboundRateLimitOptions) {
    super(standalone(outboundRateLimit, given, 'OutboundRateLimitPolicy'));
  }
}

/** Bounds how much work runs at once, so that one slow dependency cannot take everything. */
export class BulkheadPolicy extends CompositePolicy {
  constructor(given: BulkheadOptions = {}) {
    super(standalone(bulkhead, given, 'BulkheadPolicy'));
  }
}

/** Answers with `answer(error)` when what is inside it fails. */
export class FallbackPolicy extends CompositePolicy {
  constructor(answer: (error: UserValue) => unknown, given: FallbackOptions = {}) {
    super([
      fallbackPolicy(parse(fallbackSchema, given, 'FallbackPolicy'), (error) => answer(error)),
    ]);
  }
}
