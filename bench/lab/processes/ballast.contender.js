import {
  Bulkhead,
  CircuitBreaker,
  currentCall,
  Hedge,
  ResilienceModule,
  Retry,
  Timeout,
} from 'nestjs-ballast';

/** Whatever the experiment does not name keeps its default. */
function decoratorsFor({ timeout, retry, hedge, breaker, bulkhead }) {
  return [
    timeout && Timeout(timeout),
    retry && Retry({ attempts: retry.attempts, backoff: { delay: retry.delay } }),
    hedge && Hedge(hedge),
    breaker &&
      CircuitBreaker({
        failureRateThreshold: breaker.percent,
        minimumCalls: breaker.minimumCalls,
        window: breaker.window,
        openDuration: breaker.open,
      }),
    bulkhead && Bulkhead({ maxConcurrent: bulkhead }),
  ].filter(Boolean);
}

export function protect(callDependency, limits, decorators = decoratorsFor(limits)) {
  class Client {
    async call() {
      return callDependency(currentCall().signal);
    }
  }
  const { prototype } = Client;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'call');
  const decorated = Reflect.decorate(decorators, prototype, 'call', plain);
  Object.defineProperty(prototype, 'call', decorated);
  const cancelOn = { disconnect: true, deadline: true };
  return { Client, imports: [ResilienceModule.forRoot({ cancelOn })] };
}
