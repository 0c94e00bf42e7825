import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Get, Post, UseGuards } from '@nestjs/common';
import { HealthCheck } from '@nestjs/terminus';
import { Priority } from 'nestjs-ballast';
import { flood } from '../../bench/lab/flood.js';
import { schedule } from '../../bench/lab/load.js';
import { alone } from '../../bench/lab/rig.js';
import { AdmissionQueue } from '../../lib/overload/admission-queue.js';
import { platforms, serve } from '../support/app.js';
import { delay } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

describe.each(platforms)('overload on %s', (platform) => {
  const guard = { calls: 0, canActivate: () => ++guard.calls > 0 };

  @Controller('orders')
  @UseGuards(guard)
  class Orders {
    @Post(':id/pay')
    @Priority('critical')
    async pay(@Body() body) {
      return body;
    }

    @Get('report')
    @Priority('low')
    async report() {}

    @Get(':id')
    find() {}
  }
  @Controller('admin')
  @Priority('critical')
  class Admin {
    @Get('*')
    async any() {}
  }
  @Controller()
  class Probes {
    @Get('check')
    @HealthCheck()
    check() {}

    @Get('readyz')
    ready() {}

    @Get('metrics')
    metrics() {}
  }

  /** Every request finds the loop busy, and is dealt with by `decide`. */
  async function start(decide: (arrival) => void) {
    const { prototype } = AdmissionQueue;
    const { tryEnter, add } = prototype as any;
    afterTest(() => Object.assign(prototype, { tryEnter, add }));
    const ranks: string[] = [];
    Object.assign(prototype, {
      tryEnter: () => false,
      add: (arrival, rank) => (ranks.push(rank), setTimeout(decide, 20, arrival)),
    });
    const app = await serve(
      platform,
      { controllers: [Orders, Admin, Probes] },
      { overload: { exempt: ['/api/metrics'] } },
      (it) => it.setGlobalPrefix('api'),
    );
    return { ...app, ranks };
  }

  it("knows each route's priority before the framework does, and a request that has waited keeps its body", async () => {
    const { get, post, ranks } = await start((arrival) => arrival.admit());
    const body = { note: 'x'.repeat(90_000) };
    expect(await (await post('/api/orders/7/pay', body)).json()).toEqual(body);
    for (const path of ['orders/report?x=1', 'orders/7', 'admin/a/b', 'nowhere'])
      await get(`/api/${path}`);
    expect(ranks).toEqual(['critical', 'low', 'normal', 'critical', 'normal']);
  });

  it('refuses before the guards, with Retry-After, and never a probe', async () => {
    const { get, post } = await start((arrival) => arrival.refuse());
    guard.calls = 0;
    const refusal = await post('/api/orders/7/pay', { note: 'x'.repeat(90_000) });
    expect([
      refusal.status,
      refusal.headers.get('retry-after'),
      await refusal.json(),
      guard.calls,
    ]).toEqual([503, '1', expect.objectContaining({ code: 'OVERLOADED' }), 0]);
    for (const path of ['check', 'readyz', 'metrics'])
      expect((await get(`/api/${path}`)).status).toBe(200);
  });

  const inProcess = (measure) =>
    alone(
      'busy-service',
      {
        contender: 'ballast',
        platform: platform === 'fastify' ? 'Fastify' : 'Express',
        workMs: 25,
      },
      measure,
    );

  it('sheds ordinary requests under real overload, and answers the critical ones', async () => {
    const times = schedule({ rate: 5, seconds: 2 }, { rate: 200, seconds: 4 });
    const pathOf = (index) =>
      index % 50 === 0 ? '/critical' : index % 50 === 1 ? '/health' : '/normal';
    const all = await inProcess(({ url }) => flood(url, times, { patienceMs: 30_000, pathOf }));
    const failed = all.filter(({ good }) => !good);
    expect(failed.length).toBeGreaterThan(300);
    expect(new Set(failed.map(({ path }) => path))).toEqual(new Set(['/normal']));
  }, 60_000);

  it('sheds nothing for one long pause', async () => {
    const all = await inProcess(async ({ url, ask }) => {
      void delay(2500).then(() => ask({ pauseMs: 3000 }));
      return flood(url, schedule({ rate: 15, seconds: 8 }), {
        patienceMs: 30_000,
        pathOf: () => '/normal',
      });
    });
    expect(all.filter(({ good }) => !good)).toEqual([]);
  }, 60_000);
});
