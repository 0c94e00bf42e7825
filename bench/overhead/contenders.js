import 'reflect-metadata';
import { AsyncLocalStorage } from 'node:async_hooks';

const HOUR = 3_600_000;
const ATTEMPT_MS = 2000;
const TOTAL_MS = 10_000;
const MAX_CONCURRENT = 200_000;

/** The layers of each case, outermost first. */
export const CASES = {
  six: ['fallback', 'total', 'retry', 'breaker', 'bulkhead', 'attempt'],
  four: ['fallback', 'breaker', 'bulkhead', 'attempt'],
  breaker: ['breaker'],
  consecutive: ['breaker'],
  open: ['breaker'],
  retry: ['retry'],
  signal: ['fallback', 'total', 'retry', 'breaker', 'bulkhead', 'attempt'],
  otel: ['fallback', 'total', 'retry', 'breaker', 'bulkhead', 'attempt'],
};

export function decorate(type, key, decorators) {
  const descriptor = Object.getOwnPropertyDescriptor(type.prototype, key);
  Object.defineProperty(
    type.prototype,
    key,
    Reflect.decorate(decorators, type.prototype, key, descriptor),
  );
}

export async function decoratorsFor(
  layers,
  bulkhead = { maxConcurrent: MAX_CONCURRENT },
  scale = 1,
) {
  const { Bulkhead, CircuitBreaker, Fallback, Retry, Timeout } = await import('nestjs-ballast');
  const decorators = {
    fallback: () => Fallback({ value: -1 }),
    total: () => Timeout({ total: TOTAL_MS * scale }),
    retry: () => Retry(3),
    breaker: () => CircuitBreaker('dependency'),
    bulkhead: () => Bulkhead(bulkhead),
    attempt: () => Timeout(ATTEMPT_MS * scale),
  };
  return layers.map((layer) => decorators[layer]());
}

export async function bootWith(provider, imports = []) {
  const { Module } = await import('@nestjs/common');
  const { NestFactory } = await import('@nestjs/core');
  const { ResilienceModule } = await import('nestjs-ballast');
  class App {}
  Module({ imports: [ResilienceModule.forRoot(), ...imports], providers: [provider] })(App);
  return NestFactory.createApplicationContext(App, { logger: false });
}

async function withOpenTelemetry() {
  const { MeterProvider, MetricReader } = await import('@opentelemetry/sdk-metrics');
  const { ResilienceOtelModule } = await import('nestjs-ballast/otel');
  class Reader extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  }
  const meterProvider = new MeterProvider({ readers: [new Reader()] });
  return [ResilienceOtelModule.forRoot({ meterProvider })];
}

async function ballast(name) {
  const { currentCall, ResilienceService } = await import('nestjs-ballast');
  class Plain {
    async run(value) {
      return value;
    }
  }
  class ReadsSignal {
    async run(value) {
      return currentCall().signal.aborted ? -1 : value;
    }
  }
  const type = name === 'signal' ? ReadsSignal : Plain;
  decorate(type, 'run', await decoratorsFor(CASES[name]));
  const app = await bootWith(type, name === 'otel' ? await withOpenTelemetry() : []);
  if (name === 'open') app.get(ResilienceService).circuitBreaker('dependency').trip();
  const service = app.get(type);
  return (value) => service.run(value);
}

async function cockatiel(name) {
  const c = await import('cockatiel');
  const timeout = (ms) =>
    c.timeout(ms, { strategy: c.TimeoutStrategy.Aggressive, abortOnReturn: false });
  // The equivalent of ours. The other cases use its cheapest, which keeps no window.
  const failureRate = new c.SamplingBreaker({ threshold: 0.5, duration: 30_000 });
  const breaker = c.circuitBreaker(c.handleAll, {
    halfOpenAfter: HOUR,
    breaker: name === 'breaker' ? failureRate : new c.ConsecutiveBreaker(5),
  });
  const policies = {
    fallback: c.fallback(c.handleAll, -1),
    total: timeout(TOTAL_MS),
    retry: c.retry(c.handleAll, { maxAttempts: 2, backoff: new c.ExponentialBackoff() }),
    breaker,
    bulkhead: c.bulkhead(MAX_CONCURRENT),
    attempt: timeout(ATTEMPT_MS),
  };
  const layers = CASES[name].map((layer) => policies[layer]);
  const policy = layers.length === 1 ? layers[0] : c.wrap(...layers);
  if (name === 'open') {
    for (let call = 0; call < 5; call++)
      await policy.execute(() => Promise.reject(new Error('down'))).catch(() => {});
  }
  if (name === 'signal')
    return (value) => policy.execute(async ({ signal }) => (signal.aborted ? -1 : value));
  return (value) => policy.execute(async () => value);
}

async function opossum(name) {
  const { default: Breaker } = await import('opossum');
  const layered = name === 'four';
  const breaker = new Breaker(async (value) => value, {
    timeout: layered && ATTEMPT_MS,
    capacity: layered ? MAX_CONCURRENT : undefined,
    resetTimeout: HOUR,
    rollingPercentilesEnabled: false,
    enableSnapshots: false,
  });
  if (layered) breaker.fallback(() => -1);
  if (name === 'open') breaker.open();
  return (value) => breaker.fire(value);
}

/** What no design can do without: two clock reads, one promise and, but for a lone breaker, an async context. */
function floor(name) {
  const storage = new AsyncLocalStorage();
  const work = async (value) => value;
  const run = name === 'breaker' ? work : (value) => storage.run({ value }, work, value);
  const canBeCut = CASES[name].includes('attempt');
  const stats = { ms: 0 };
  return (value) => {
    const startedAt = performance.now();
    const end = (result) => ((stats.ms += performance.now() - startedAt), result);
    if (!canBeCut) return run(value).then(end);
    return new Promise((resolve, reject) => run(value).then((it) => resolve(end(it)), reject));
  };
}

export const CONTENDERS = {
  ballast: { create: ballast, cases: Object.keys(CASES) },
  cockatiel: {
    create: cockatiel,
    cases: ['six', 'four', 'breaker', 'consecutive', 'open', 'retry', 'signal'],
  },
  opossum: { create: opossum, cases: ['four', 'breaker', 'open'] },
  floor: { create: floor, cases: ['six', 'four', 'breaker', 'retry'] },
};
