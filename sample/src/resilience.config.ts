import type { ResilienceModuleOptions } from 'nestjs-ballast';

/** One preset for each dependency, so that each has its own breaker and bulkhead. */
export const resilience: ResilienceModuleOptions = {
  // No request here shares its work with another, so one whose client has gone can stop at once.
  cancelOn: { disconnect: true, deadline: true },
  // Defaults fill in fields; a preset turns a policy on by naming it.
  defaults: {
    timeout: { attempt: '800ms', total: '3s' },
    retry: { attempts: 3, backoff: { delay: '100ms' } },
    // Quick enough to watch by hand. Under real traffic, start from the library's defaults.
    circuitBreaker: { minimumCalls: 5, window: { calls: 10 }, openDuration: '5s' },
    bulkhead: { maxConcurrent: 50, maxQueue: 200 },
  },
  presets: {
    catalog: { timeout: {}, retry: {}, circuitBreaker: {}, bulkhead: {} },
    recommendations: { timeout: {}, retry: {}, circuitBreaker: {}, bulkhead: {} },
    'recently-viewed': { timeout: {}, retry: {}, circuitBreaker: {}, bulkhead: {} },
    gateway: {
      timeout: { attempt: '1.5s', total: '5s' },
      retry: {},
      circuitBreaker: {},
      bulkhead: { maxConcurrent: 20 },
    },
    orders: { timeout: { attempt: '2s' } },
  },
};
