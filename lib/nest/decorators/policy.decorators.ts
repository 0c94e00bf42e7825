import * as v from 'valibot';
import { ResilienceConfigError } from '../../classify/errors.js';
import type { CancelOnOptions } from '../../context/client.js';
import type { PriorityLevel } from '../../context/shared-keys.js';
import { cancelOnSchema } from '../../pipeline/module-options.js';
import type { BulkheadOptions } from '../../policies/bulkhead/bulkhead.options.js';
import { bulkhead } from '../../policies/bulkhead/definition.js';
import type { CircuitBreakerOptions } from '../../policies/circuit-breaker/circuit-breaker.options.js';
import { circuitBreaker } from '../../policies/circuit-breaker/definition.js';
import type { CoalesceOptions } from '../../policies/coalesce/coalesce.options.js';
import { coalesce } from '../../policies/coalesce/definition.js';
import { hedge } from '../../policies/hedge/definition.js';
import type { HedgeOptions } from '../../policies/hedge/hedge.options.js';
import { idempotent } from '../../policies/idempotency/definition.js';
import type { IdempotentOptions } from '../../policies/idempotency/idempotency.options.js';
import { outboundRateLimit } from '../../policies/rate-limit/definition.js';
import type { OutboundRateLimitOptions } from '../../policies/rate-limit/rate-limit.options.js';
import { retry } from '../../policies/retry/definition.js';
import type { RetryOptions } from '../../policies/retry/retry.options.js';
import { attemptTimeout } from '../../policies/timeout/definition.js';
import type { TimeoutOptions } from '../../policies/timeout/timeout.options.js';
import { merge } from '../../support/merge.js';
import { type Duration, name, oneOf, options, parse } from '../../support/options.js';
import { isObject } from '../../util/objects.js';
import { methodDeclaration } from '../declaration.js';
import { applyPolicy, refuseRepeat } from './apply-policy.js';
import { createDecorator, type ResilienceDecorator } from './create-decorator.js';

/** Releases the caller, and aborts the signal, when time is up. A bare duration is per attempt. */
export function Timeout(limit?: Duration | TimeoutOptions): ResilienceDecorator {
  return applyPolicy(attemptTimeout, limit);
}

/** Runs the method again after a transient failure. Takes `attempts`, a budget's name or options. */
export function Retry(attempts?: number | string | RetryOptions): ResilienceDecorator {
  return applyPolicy(retry, attempts);
}

/** Stops calling a dependency that keeps failing. Takes a breaker's name, or options. */
export function CircuitBreaker(options?: string | CircuitBreakerOptions): ResilienceDecorator {
  return applyPolicy(circuitBreaker, options);
}

/** Bounds how many calls run at once. Takes `maxConcurrent`, a bulkhead's name or options. */
export function Bulkhead(options?: number | string | BulkheadOptions): ResilienceDecorator {
  return applyPolicy(bulkhead, options);
}

/** Keeps our attempts within a dependency's quota. Takes a limit's name, or options. */
export function OutboundRateLimit(
  options?: string | OutboundRateLimitOptions,
): ResilienceDecorator {
  return applyPolicy(outboundRateLimit, options);
}

/** Starts another attempt when one is slow. Takes `delay`, a budget's name or options. */
export function Hedge(options?: Duration | HedgeOptions): ResilienceDecorator {
  return applyPolicy(hedge, options);
}

/** Lets concurrent calls with one key share one run of the method, with its retries. */
export function Coalesce(options?: CoalesceOptions): ResilienceDecorator {
  return applyPolicy(coalesce, options);
}

/** Says which calls a full bulkhead sheds first. Nested calls inherit it. Default: `'normal'`. */
export function Priority(level: PriorityLevel): ResilienceDecorator {
  return createDecorator('Priority', (declared, where) => {
    refuseRepeat(declared.priority, where);
    declared.priority = parse(oneOf('low', 'normal', 'critical'), level, where);
  });
}

/** Lets a client's leaving or deadline cancel every call below the handler. Bare, it means both. */
export function CancelOn(
  options: CancelOnOptions = { disconnect: true, deadline: true },
): ResilienceDecorator {
  return createDecorator('CancelOn', (declared, where) => {
    refuseRepeat(declared.cancelOn, where);
    declared.cancelOn = merge(parse(cancelOnSchema, options, where));
  });
}

/** Runs the method as `detach` would: for work that several callers share, or that outlives them. */
export function Detached(): ResilienceDecorator {
  return createDecorator('Detached', (declared, where) => {
    refuseRepeat(declared.detached, where);
    declared.detached = true;
  });
}

/** Runs the method once for each key, and replays its result. Takes a namespace, or options. */
export function Idempotent(options: string | IdempotentOptions = {}): ResilienceDecorator {
  return applyPolicy(idempotent, typeof options === 'string' ? { name: options } : options);
}

const presetUseSchema = options({ name: v.optional(name) });

export interface ResilienceOptions {
  /** What the state is shared under. Default: the preset's name, or else `Class.method`. */
  name?: string;
}

/**
 * Bare, it gives a timeout, safe retries, a breaker and a limit, all learnt. Given the name of a preset,
 * it applies that. Methods that apply it under one `name` share its state.
 */
export function Resilience(options?: ResilienceOptions): ResilienceDecorator;
export function Resilience(preset: string, options?: ResilienceOptions): ResilienceDecorator;
export function Resilience(
  ...args: [ResilienceOptions?] | [string, ResilienceOptions?]
): ResilienceDecorator {
  // A name that came out undefined, as from a circular import, must not pass for none.
  const isBare = args.length === 0 || isObject(args[0]);
  return createDecorator('Resilience', (declared, where) => {
    refuseRepeat(declared.preset, where);
    declared.preset = {
      preset: isBare ? undefined : parse(name, args[0], where),
      name: parse(presetUseSchema, args[isBare ? 0 : 1] ?? {}, where).name,
    };
  });
}

/** The parameter receives the attempt's signal. A signal that the caller passes cancels the call. */
export function Signal(): ParameterDecorator {
  return (target, key, index) => {
    const owner = typeof target === 'function' ? target.name : target.constructor.name;
    if (key === undefined) {
      const problem = 'it goes on a parameter of a method, not of the constructor.';
      throw new ResilienceConfigError(`@Signal on ${owner}`, problem);
    }
    const declaration = methodDeclaration(target, key);
    refuseRepeat(declaration.signalIndex, `@Signal on ${owner}.${String(key)}`);
    declaration.signalIndex = index;
  };
}
