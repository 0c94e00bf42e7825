// Builds a scenario's stacks from the public API.
import {
  Bulkhead,
  BulkheadPolicy,
  CircuitBreaker,
  CircuitBreakerPolicy,
  Coalesce,
  compose,
  Fallback,
  FallbackPolicy,
  Hedge,
  HedgePolicy,
  type IdempotencyClaim,
  type IdempotencyStore,
  Idempotent,
  MemoryIdempotencyStore,
  OutboundRateLimit,
  OutboundRateLimitPolicy,
  type Policy,
  Priority,
  Retry,
  RetryPolicy,
  Signal,
  Timeout,
  TimeoutPolicy,
} from 'nestjs-ballast';
import { Observable } from 'rxjs';
import { bootService } from '../support/app.js';
import { MAX_BACKOFF_MS, TIGHT_BUDGET } from './model.js';
import type { Layer, Method, Scenario } from './scenario.js';

/** The code that the policies protect. */
export interface Work {
  run(id: number): unknown;
  fallBack(layer: Extract<Layer, { kind: 'fallback' }>): unknown;
  sleep(ms: number): Promise<void>;
}

export const partitionOf = (key: number) => key % 2;

function optionsOf(layer: Layer, scenario: Scenario): any {
  const tight = 'tightBudget' in layer && layer.tightBudget;
  const budget = tight ? { percent: 0, minPerSecond: TIGHT_BUDGET / 10 } : undefined;
  switch (layer.kind) {
    case 'timeout':
      return 'learnt' in layer && layer.learnt ? { min: 5, max: layer.ms } : layer.ms;
    case 'retry': {
      const { attempts, delay, jitter } = layer;
      return { attempts, budget, backoff: { delay, jitter, maxDelay: MAX_BACKOFF_MS } };
    }
    case 'hedge':
      return { delay: layer.delay, maxHedges: layer.maxHedges, budget };
    case 'breaker':
      return { name: `breaker ${layer.state}`, ...scenario.breakers[layer.state] };
    case 'rateLimit':
      return { name: `limit ${layer.state}`, ...scenario.rateLimits[layer.state] };
    case 'bulkhead': {
      const { limit, adapts, partitioned, ...queue } = scenario.bulkheads[layer.state];
      return {
        name: `bulkhead ${layer.state}`,
        maxConcurrent: adapts ? { max: limit, initial: limit } : limit,
        ...queue,
        ...(partitioned && { partitionBy: (_id, key = 0) => partitionOf(key) }),
      };
    }
    case 'coalesce':
      return { key: (_id, key) => key };
    case 'idempotent': {
      const { wait, onUnknown } = layer;
      return { key: (_id, key) => key, fingerprint: false, lease: 90, wait, onUnknown };
    }
    default:
      return undefined;
  }
}

function decoratorOf(layer: Layer, options, work: Work): MethodDecorator {
  if (layer.kind === 'fallback') return Fallback(() => work.fallBack(layer));
  if (layer.kind === 'timeout')
    return Timeout({ ['total' in layer ? 'total' : 'attempt']: options });
  const decorators = {
    coalesce: Coalesce,
    idempotent: Idempotent,
    retry: Retry,
    hedge: Hedge,
    breaker: CircuitBreaker,
    rateLimit: OutboundRateLimit,
    bulkhead: Bulkhead,
  };
  return decorators[layer.kind](options);
}

function policyOf(layer: Layer, options, work: Work): Policy {
  if (layer.kind === 'fallback') return new FallbackPolicy(() => work.fallBack(layer));
  if (layer.kind === 'custom') {
    return { intercept: (call, next) => work.sleep(layer.pauseMs).then(() => next(call)) };
  }
  const policies = {
    timeout: TimeoutPolicy,
    retry: RetryPolicy,
    hedge: HedgePolicy,
    breaker: CircuitBreakerPolicy,
    rateLimit: OutboundRateLimitPolicy,
    bulkhead: BulkheadPolicy,
  };
  return new policies[layer.kind](options);
}

/** The memory store at a distance, with a note of the claims that are held. */
function watchedStore(latency: () => Promise<void>) {
  const memory = new MemoryIdempotencyStore();
  const claims = new Set<string>();
  const giveUp = ({ owner }: IdempotencyClaim) => claims.delete(owner);
  const store: IdempotencyStore = {
    claim: async (claim) => {
      const answer = await memory.claim(claim);
      if (answer.state === 'claimed') claims.add(claim.owner);
      return latency().then(() => answer);
    },
    renew: (claim) => (claim.leaseMs === 0 && giveUp(claim), memory.renew(claim)),
    complete: (claim, text) => latency().then(() => (giveUp(claim), memory.complete(claim, text))),
    release: (claim) => latency().then(() => (giveUp(claim), memory.release(claim))),
  };
  return { store, claims };
}

export async function buildSubject(scenario: Scenario, work: Work) {
  class Service {}
  const define = (name: string, body, returns: unknown, decorators: MethodDecorator[]) => {
    const descriptor = { value: body, writable: true, configurable: true };
    Reflect.defineMetadata('design:returntype', returns, Service.prototype, name);
    for (const decorate of decorators) decorate(Service.prototype, name, descriptor);
    Object.defineProperty(Service.prototype, name, descriptor);
  };

  /** The breakers, limits and bulkheads that composed stacks share. */
  const standalone = new Map<string, Policy>();
  const shared = (layer: Layer) => {
    const options = optionsOf(layer, scenario);
    const policy = standalone.get(options?.name) ?? policyOf(layer, options, work);
    if (options?.name) standalone.set(options.name, policy);
    return policy;
  };

  const entryOf = ({ form, layers, priority, takesSignal }: Method, index: number) => {
    if (form === 'compose') {
      const stack = compose(...layers.map(shared));
      return (id, _key, signal) => stack.execute(() => work.run(id), { signal });
    }
    const name = `method${index}`;
    const decorators = layers.map((layer) => decoratorOf(layer, optionsOf(layer, scenario), work));
    if (priority) decorators.push(Priority(priority));
    if (takesSignal) Signal()(Service.prototype, name, 2);
    define(name, (id) => work.run(id), form === 'promise' ? Promise : Observable, decorators);
    return (...args) => booted.service[name](...args);
  };
  const entries = scenario.methods.map(entryOf);

  for (const state of [0, 1] as const) {
    const breaker = CircuitBreaker(optionsOf({ kind: 'breaker', state }, scenario));
    define(`through${state}`, (body) => body(), Promise, [breaker]);
  }
  const { store, claims } = watchedStore(() => work.sleep(scenario.storeLatencyMs));
  const booted = await bootService(Service, { idempotency: { store } });

  return {
    ...booted,
    entries,
    claims,
    standalone,
    breaker: (state: number) => booted.resilience.circuitBreaker(`breaker ${state}`),
    throughBreaker: (state: number, body: () => unknown): Promise<unknown> =>
      booted.service[`through${state}`](body),
  };
}
export type Subject = Awaited<ReturnType<typeof buildSubject>>;
