import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Body, Controller, Get, Post, UseGuards } from '@nestjs/common';
import { HealthCheck } from '@nestjs/terminus';
import { Priority } from 'nestjs-ballast';
import { flood } from '../../bench/lab/flood.js';
import { schedule } from '../../bench/lab/load.js';
import { alone } from '../../bench/lab/rig.js';
import { AdmissionQueue } from '../../lib/overload/admission-queue.js';
import { platforms, serve } from '../support/app.js';
import { delay, until } from '../support/async.js';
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

  describe('with requests in its queue', () => {
    const users = new AsyncLocalStorage();
    async function crowded() {
      const { prototype } = AdmissionQueue;
      const { tryEnter } = prototype as any;
      afterTest(() => Object.assign(prototype, { tryEnter }));
      const seen: string[] = [];
      let arrived = 0;
      prototype.tryEnter = function (time) {
        tryEnter.call(this, time);
        arrived++;
        return false;
      };
      @Controller()
      class Busy {
        @Get('work')
        work() {
          for (const end = performance.now() + 12; performance.now() < end;);
          seen.push('work');
          return users.getStore();
        }

        onModuleDestroy() {
          seen.push('destroyed');
        }
      }
      const { app, get } = await serve(platform, { controllers: [Busy] }, { overload: true });
      // As OpenTelemetry's HTTP instrumentation does.
      const server = app.getHttpServer();
      const emit = server.emit.bind(server);
      server.emit = (type, ...args) => users.run(args[0]?.headers?.user, emit, type, ...args);
      const names = [...'abcdefgh'];
      const replies = names.map(async (user) => (await get('/work', { headers: { user } })).text());
      await until(() => arrived === names.length);
      return { app, names, seen, replies: Promise.all(replies) };
    }

    it('runs each in its own async context', async () => {
      const { names, replies } = await crowded();
      expect(await replies).toEqual(names);
    });

    it('runs them before any provider is destroyed', async () => {
      const { app, seen, names, replies } = await crowded();
      await Promise.all([app.close(), replies]);
      expect(seen).toEqual([...names.map(() => 'work'), 'destroyed']);
    });
  });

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
