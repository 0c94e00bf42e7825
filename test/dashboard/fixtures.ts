import { Injectable, type INestApplication } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  Fallback,
  Resilience,
  type ResilienceModuleOptions,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import {
  ResilienceDashboardModule,
  type ResilienceDashboardOptions,
} from 'nestjs-ballast/dashboard';
import type { Overview } from '../../lib/dashboard/view.js';
import { type Platform, serve } from '../support/app.js';

export const anyone = { canActivate: () => true };
export const succeed = async () => 'done';
export const fail = () => Promise.reject(new Error('the secret backend is down'));
export const times = (count: number, call: (index: number) => Promise<unknown>) =>
  Promise.allSettled(Array.from({ length: count }, (_, index) => call(index)));

type Work = () => Promise<unknown>;

@Injectable()
export class Backends {
  @Fallback({ value: 'pending' }, { label: 'pay-later' })
  @Resilience('payments')
  async charge(work: Work = succeed) {
    return work();
  }

  @Resilience('payments')
  async refund(work: Work = succeed) {
    return work();
  }

  @CircuitBreaker({ name: 'tenants', minimumCalls: 1, partitionBy: (tenant: string) => tenant })
  @Timeout('1m')
  async sync(_tenant: string, work: Work = succeed) {
    return work();
  }

  @Bulkhead({ name: 'archive', maxConcurrent: 2, maxQueue: 1 })
  @Timeout('1m')
  async store(work: Work = succeed) {
    return work();
  }

  @Retry(3)
  @Timeout({ attempt: '20s', total: '30s' })
  async search(work: Work = succeed) {
    return work();
  }
}

export const presets = {
  payments: {
    timeout: { attempt: '20s', total: '1m' },
    retry: { attempts: 2, backoff: { delay: 0 } },
    circuitBreaker: { openDuration: '10m' },
    bulkhead: 200,
  },
};

export async function serveDashboard(
  platform: Platform,
  options: Partial<ResilienceDashboardOptions> = {},
  more: { module?: ResilienceModuleOptions; prepare?: (app: INestApplication) => unknown } = {},
) {
  const served = await serve(
    platform,
    {
      imports: [ResilienceDashboardModule.forRoot({ guard: anyone, ...options })],
      providers: [Backends],
    },
    more.module ?? { presets },
    more.prepare,
  );
  return {
    ...served,
    backends: served.app.get(Backends),
    state: async (query = '') =>
      (await (await served.get(`/resilience/state${query}`)).json()) as Overview,
    act: (route: string, headers: Record<string, string> = { 'x-requested-with': 'test' }) =>
      served.get(`/resilience/${route}`, { method: 'POST', headers }),
  };
}
