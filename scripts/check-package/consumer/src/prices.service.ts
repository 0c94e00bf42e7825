import { setTimeout as sleep } from 'node:timers/promises';
import { applyDecorators, Injectable } from '@nestjs/common';
import {
  Bulkhead,
  currentCall,
  Fallback,
  Resilience,
  Retry,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import { Observable, of, throwError } from 'rxjs';

const refused = () => Object.assign(new Error('refused'), { code: 'ECONNREFUSED' });

const Guarded = () => applyDecorators(Bulkhead(1), Timeout('10s'));

@Injectable()
export class PricesService {
  lastSignal: AbortSignal | undefined;

  @Fallback('listPrice')
  @Retry(3)
  @Timeout('10s')
  async quote(sku: string): Promise<string> {
    return `live ${sku}`;
  }

  listPrice(_error: unknown, sku: string): string {
    return `list ${sku}`;
  }

  @Retry({ backoff: { delay: 1 } })
  @Timeout('10s')
  ticks(): Observable<number> {
    const { attempt } = currentCall();
    return attempt < 3 ? throwError(refused) : of(attempt);
  }

  @Timeout(20)
  async slow(@Signal() signal?: AbortSignal): Promise<void> {
    this.lastSignal = signal;
    await sleep(10_000, undefined, { signal });
  }

  @Guarded()
  async alone(): Promise<void> {
    await sleep(1);
  }

  @Resilience('rates')
  async rate(): Promise<number> {
    return 1;
  }
}
