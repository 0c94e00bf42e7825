import type { BreakerRules } from '../../fleet/distributed-state.js';
import type { CircuitBreakerSettings } from './circuit-breaker.options.js';

/** With a window of calls, how long an instance's last calls speak for it. */
const COUNT_WINDOW_MS = 30_000;

export function rulesOf(settings: CircuitBreakerSettings): BreakerRules {
  const { window, minimumCalls, openDuration: open } = settings;
  const byTime = typeof window === 'number';
  return {
    minimumCalls: byTime ? minimumCalls : Math.min(minimumCalls, window.calls),
    failureRate: settings.failureRateThreshold,
    slowRate: settings.slowCall?.rateThreshold,
    windowMs: byTime ? Math.ceil(window) : COUNT_WINDOW_MS,
    cooldown:
      typeof open === 'number'
        ? { delay: open, factor: 1, maxDelay: open }
        : { ...open, maxDelay: Math.max(open.delay, open.maxDelay) },
    maxProbes: settings.halfOpenMaxCalls,
  };
}
