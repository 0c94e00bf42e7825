import { jest } from '@jest/globals';
import { Bulkhead, type BulkheadOptions, Priority, Signal, Timeout } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { delay } from '../support/async.js';

/** An application on fake time, whose methods share the bulkhead `pool`. */
export async function limited(options: BulkheadOptions) {
  const { partitionBy } = options;
  class Service {
    running = 0;
    peak = 0;

    @Bulkhead({ name: 'pool', ...options })
    async run(
      work: () => unknown,
      _tenant?: string,
      @Signal() _signal?: AbortSignal,
    ): Promise<any> {
      return work();
    }

    @Bulkhead({ name: 'pool', partitionBy })
    @Timeout(10)
    async timed(work: () => unknown) {
      return work();
    }

    @Priority('low')
    async low(work: () => unknown) {
      return this.run(work);
    }

    @Priority('critical')
    async critical(work: () => unknown) {
      return this.run(work);
    }

    busyFor = (ms: number) => async () => {
      this.peak = Math.max(this.peak, ++this.running);
      await delay(ms);
      this.running--;
    };
  }
  const booted = await bootService(Service);
  jest.useFakeTimers();
  return { ...booted, pool: partitionBy ? undefined! : booted.resilience.bulkhead('pool') };
}
