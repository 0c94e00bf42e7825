import { describe, expect, it } from '@jest/globals';
import { BACKOFFS, meanCalls, ourRetry, TOLERANCE_PERCENT } from '../../bench/lab/backoff-model.js';

describe("RetryPolicy in Brooker's model of contention", () => {
  it.each(BACKOFFS)('makes as many calls as his simulator with $name', async (backoff) => {
    const calls = await meanCalls(ourRetry(backoff), 2);

    expect(100 * Math.abs(calls / backoff.published - 1)).toBeLessThan(TOLERANCE_PERCENT);
  });
});
