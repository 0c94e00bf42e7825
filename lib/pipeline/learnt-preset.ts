import type { Layer } from './stages.js';

/** What a bare `@Resilience()` applies. The manual gives the reason for each number. */
export const LEARNT_PRESET: Layer = {
  stages: {
    timeout: { attempt: { multiplier: 10, min: '30s', max: '60s', hangAfter: '2s' } },
    retry: { safeOnly: true },
    circuitBreaker: {
      window: { calls: 15 },
      minimumCalls: 15,
      failureRateThreshold: 100,
      openDuration: { delay: '1s', maxDelay: '4s' },
    },
    bulkhead: { maxConcurrent: { initial: 20, max: 100_000 } },
  },
};
