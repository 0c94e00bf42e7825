/** What both libraries are given in front of a dependency that answers within about 100 ms. */
export const STANDARD = {
  timeout: { attempt: 400, total: 900 },
  retry: { attempts: 3, delay: 100 },
  breaker: { percent: 50, minimumCalls: 10, window: 2000, open: 1000 },
  bulkhead: 20,
};

export function describeLimits({ timeout = {}, retry, breaker, bulkhead }) {
  return [
    timeout.attempt && `${timeout.attempt} ms for an attempt`,
    timeout.total && `${timeout.total} ms in total`,
    retry && `${retry.attempts} attempts with full jitter from ${retry.delay} ms`,
    breaker && describeBreaker(breaker),
    bulkhead && `a bulkhead of ${bulkhead}`,
  ]
    .filter(Boolean)
    .join(', ');
}

export function describeBreaker({ percent, window, open }) {
  return `a breaker that opens for ${open / 1000} s at ${percent}% failures in ${window / 1000} s`;
}
