import { Injectable } from '@nestjs/common';
import { Bulkhead, CircuitBreaker, Fallback, Retry, Timeout } from 'nestjs-ballast';
import { never } from '../support/async.js';

export const quickly = { attempts: 2, backoff: { delay: 1 } };

/** A provider that fails in each way. Every internal name in it contains "secret". */
@Injectable()
export class SecretService {
  @CircuitBreaker('secret-breaker')
  async guarded() {
    return 'fine';
  }

  @Timeout(5)
  async hang(): Promise<string> {
    return never();
  }

  @Retry(quickly)
  @Timeout(5)
  async hangTwice(): Promise<string> {
    return never();
  }

  @Bulkhead({ name: 'secret-bulkhead', maxConcurrent: 1 })
  async single(until: Promise<unknown>) {
    await until;
  }

  @Fallback({ value: 'cached' }, { label: 'prices, é' })
  async degraded(): Promise<string> {
    throw new Error('down');
  }
}

/** Fails the first time that it is asked about a name. */
export class Flaky {
  readonly runs: Record<string, number> = {};

  run(name: string) {
    this.runs[name] = (this.runs[name] ?? 0) + 1;
    if (this.runs[name] === 1) throw new Error('first try');
    return `${name} ${this.runs[name]}`;
  }
}
