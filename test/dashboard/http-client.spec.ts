import { Controller, Get, Injectable, ServiceUnavailableException } from '@nestjs/common';
import { expect, it } from '@jest/globals';
import { ResilienceDashboardModule } from 'nestjs-ballast/dashboard';
import { InjectFetch, ResilientHttpModule } from 'nestjs-ballast/http';
import type { Overview } from '../../lib/dashboard/view.js';
import { serve } from '../support/app.js';
import { anyone } from './fixtures.js';

@Controller()
class BrokenController {
  @Get()
  answer() {
    throw new ServiceUnavailableException();
  }
}

@Injectable()
class Stock {
  constructor(@InjectFetch('stock') readonly send: typeof fetch) {}
}

it('shows an HTTP client’s error responses as failures, with a breaker for each origin', async () => {
  const backend = await serve('express', { controllers: [BrokenController] });
  const { app, get } = await serve('fastify', {
    imports: [
      ResilientHttpModule.register({ name: 'stock', retry: { backoff: { delay: 0 } } }),
      ResilienceDashboardModule.forRoot({ guard: anyone }),
    ],
    providers: [Stock],
  });
  expect((await app.get(Stock).send(backend.url)).status).toBe(503);

  const { dependencies } = (await (await get('/resilience/state')).json()) as Overview;
  expect(dependencies).toMatchObject([
    {
      name: 'stock',
      health: 'failing',
      breaker: { states: [{ partition: backend.url, state: 'closed' }] },
      methods: [{ misfits: [], traffic: { recent: { failed: 1 }, recentRetries: 2 } }],
    },
  ]);
});
