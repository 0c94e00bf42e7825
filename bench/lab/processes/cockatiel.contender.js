import * as cockatiel from 'cockatiel';

/** The same stages as ours, in the same order and with the same numbers. */
function stagesFor({ timeout = {}, retry, breaker, bulkhead }) {
  // As with ours, a refusal made in this process is neither retried nor held against the dependency.
  const failures = cockatiel.handleWhen(
    (error) => !cockatiel.isBrokenCircuitError(error) && !cockatiel.isBulkheadRejectedError(error),
  );
  const timeoutOf = (ms) =>
    cockatiel.timeout(ms, { strategy: cockatiel.TimeoutStrategy.Aggressive, abortOnReturn: false });

  return [
    timeout.total && timeoutOf(timeout.total),
    retry &&
      cockatiel.retry(failures, {
        // It counts retries, where ours counts the first attempt too.
        maxAttempts: retry.attempts - 1,
        backoff: new cockatiel.ExponentialBackoff({
          // It starts from this ceiling and doubles it, as ours does.
          initialDelay: retry.delay,
          generator: cockatiel.fullJitterGenerator,
        }),
      }),
    breaker &&
      cockatiel.circuitBreaker(failures, {
        halfOpenAfter: breaker.open,
        breaker: new cockatiel.SamplingBreaker({
          threshold: breaker.percent / 100,
          duration: breaker.window,
          minimumRps: breaker.minimumCalls / (breaker.window / 1000),
        }),
      }),
    bulkhead && cockatiel.bulkhead(bulkhead),
    timeout.attempt && timeoutOf(timeout.attempt),
  ].filter(Boolean);
}

export function protect(callDependency, limits) {
  const policy = cockatiel.wrap(...stagesFor(limits));
  class Client {
    call(response) {
      // Ours stops when the client leaves, so this one is wired up to do the same.
      const left = new AbortController();
      response.on('close', () => response.writableEnded || left.abort());
      return policy.execute(({ signal }) => callDependency(signal), left.signal);
    }
  }
  return { Client };
}
