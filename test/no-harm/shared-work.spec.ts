import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Sse } from '@nestjs/common';
import { createCache } from 'cache-manager';
import DataLoader from 'dataloader';
import {
  CancelOn,
  CircuitBreaker,
  currentCall,
  Detached,
  Retry,
  type ResilienceModuleOptions,
  Timeout,
} from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { from, Observable } from 'rxjs';
import { ok, server } from '../http/server.js';
import { boot, type Platform, platforms, serve } from '../support/app.js';
import { deferred, failure, never, until } from '../support/async.js';
import { logged } from '../support/logs.js';

const everything = { cancelOn: { disconnect: true, deadline: true } };

const sharers = {
  'cache.wrap': (load) => {
    const cache = createCache();
    return () => cache.wrap('price', load);
  },
  DataLoader: (load) => {
    const loader = new DataLoader(async () => [await load()]);
    return () => loader.load('price');
  },
  'a token refresh': (load) => {
    let refreshing;
    return () => (refreshing ??= load());
  },
};

async function shop(
  platform: Platform,
  options: ResilienceModuleOptions = {},
  { share = sharers['a token refresh'], detached = false } = {},
) {
  const answer = deferred<string>();
  const loads: { signal: AbortSignal; remainingMs: number }[] = [];
  const handlers: AbortSignal[] = [];
  let closed = 0;

  @Injectable()
  class Prices {
    @(detached ? Detached() : () => undefined)
    @CircuitBreaker({ name: 'prices', minimumCalls: 1 })
    @Timeout('20s')
    async load() {
      const { signal, remainingMs } = currentCall();
      loads.push({ signal, remainingMs });
      return answer.promise;
    }
  }

  @Controller()
  class Routes {
    private readonly shared: () => Promise<string>;

    constructor(private readonly prices: Prices) {
      this.shared = share(() => prices.load());
    }

    @Get('plain')
    plain() {
      handlers.push(currentCall().signal);
      return this.shared();
    }

    @Get('decorated')
    @CircuitBreaker({ name: 'route', minimumCalls: 1 })
    @Timeout('20s')
    decorated() {
      return this.plain();
    }

    @Get('observable')
    @Timeout('20s')
    observable(): Observable<string> {
      return from(this.plain());
    }

    @Sse('events')
    @Timeout('20s')
    events(): Observable<string> {
      return from(this.plain());
    }

    @Get('short')
    @Timeout('1s')
    short() {
      return this.plain();
    }

    @Get('cancelling')
    @CancelOn()
    cancelling() {
      return this.plain();
    }

    @Get('exempt')
    @CancelOn({ disconnect: false, deadline: false })
    exempt() {
      return this.plain();
    }

    @Get('retrying')
    @Retry({ backoff: () => 0 })
    retrying() {
      return currentCall().attempt === 1 ? this.plain() : 'again';
    }
  }

  const app = await serve(platform, { controllers: [Routes], providers: [Prices] }, options, (it) =>
    it.getHttpServer().on('request', (_request, response) => response.on('close', () => closed++)),
  );

  /** The first client gives up, in one way or the other, once a second shares its load. */
  async function race(how: string, first: string, second = first) {
    const client = new AbortController();
    const headers = how === 'deadline' ? { 'x-request-timeout-ms': '700' } : {};
    const leaver = app.get(first, { signal: client.signal, headers }).catch(() => undefined);
    await until(() => loads.length === 1);
    const bystander = app.get(second);
    await until(() => handlers.length === 2);
    if (how === 'disconnect') client.abort();
    // An undecorated handler has no call to end, so it just answers late.
    const isCut = how === 'disconnect' || first !== '/plain' || (options.cancelOn && !detached);
    await (isCut ? until(() => closed > 0) : new Promise((resolve) => setTimeout(resolve, 750)));
    answer.resolve('42');
    return { leaver: await leaver, bystander: await bystander };
  }
  return { ...app, race, loads, handlers };
}

describe.each(platforms)('on %s', (platform) => {
  describe.each(['disconnect', 'deadline'])("one client's %s", (how) => {
    it.each(Object.entries(sharers))('fails no other through %s', async (_name, share) => {
      const app = await shop(platform, {}, { share });
      const { leaver, bystander } = await app.race(how, '/decorated');
      expect([bystander.status, await bystander.text()]).toEqual([200, '42']);
      expect(leaver?.status).toBe(how === 'deadline' ? 504 : undefined);
      expect(app.handlers.map(({ aborted }) => aborted)).toEqual([true, false]);
      expect(app.loads).toHaveLength(1);
      expect(app.loads[0].signal.aborted).toBe(false);
      expect(app.loads[0].remainingMs).toBeGreaterThan(10_000);
    });

    // An event stream has begun its answer, so no deadline applies to it.
    const paths = ['/plain', '/observable', ...(how === 'disconnect' ? ['/events'] : [])];
    it.each(paths)('fails no other from %s', async (path) => {
      const { bystander } = await (await shop(platform)).race(how, path, '/plain');
      expect(await bystander.text()).toBe('42');
    });

    it.each(['/plain', '/decorated'])('gives another a 503 on %s under cancelOn', async (path) => {
      const app = await shop(platform, everything);
      const { leaver, bystander } = await app.race(how, path);
      expect([bystander.status, (await bystander.json()).code]).toEqual([
        503,
        'SHARED_WORK_CANCELLED',
      ]);
      expect(bystander.headers.has('x-should-retry')).toBe(false);
      expect(leaver?.status).toBe(how === 'deadline' ? 504 : undefined);
      expect(app.loads[0].signal.aborted).toBe(true);
      expect(logged(/@Detached/)).toHaveLength(1);
      const states = app.resilience.snapshot().circuitBreakers.map(({ state }) => state);
      expect(states).toEqual(['closed', 'closed']);
    });

    it("reaches below a route with @CancelOn, and another's retry recovers", async () => {
      const { bystander } = await (await shop(platform)).race(how, '/cancelling', '/retrying');
      expect(await bystander.text()).toBe('again');
    });

    it('does not reach below a route that opts out, or a @Detached() method', async () => {
      const exempt = await (await shop(platform, everything)).race(how, '/exempt');
      const app = await shop(platform, everything, { detached: true });
      const { bystander } = await app.race(how, '/decorated');
      expect([await exempt.bystander.text(), await bystander.text()]).toEqual(['42', '42']);
    });
  });

  it('follows only the cause that cancelOn names', async () => {
    const app = await shop(platform, { cancelOn: { deadline: true } });
    expect(await (await app.race('disconnect', '/decorated')).bystander.text()).toBe('42');
  });

  it("leaves the work under the route's own timeout after its client has gone", async () => {
    const app = await shop(platform);
    expect((await app.get('/short', { headers: { 'x-request-timeout-ms': '300' } })).status).toBe(
      504,
    );
    await until(() => app.loads[0].signal.aborted);
    expect(app.loads[0].signal.reason).toMatchObject({ code: 'TIMEOUT', timeoutMs: 1000 });
  });

  it("lets a handler fetch after its client has gone, and does not pass that client's deadline on", async () => {
    const api = await server(ok);
    const client = createFetch();
    @Controller()
    class Routes {
      @Get()
      @Timeout('20s')
      async get() {
        const { signal } = currentCall();
        await until(() => signal.aborted);
        await client(api.url);
      }
    }
    const app = await serve(platform, { controllers: [Routes] });
    await app.get('/', { headers: { 'x-request-timeout-ms': '300' } });
    await until(() => api.requests.length === 1);
    expect(Number(api.requests[0].headers['x-request-timeout-ms'])).toBeGreaterThan(5000);
  });
});

describe('@Detached()', () => {
  class Jobs {
    signals: AbortSignal[] = [];

    @Detached()
    remainingMs(): number {
      return currentCall().remainingMs;
    }

    @Detached()
    @Timeout('20s')
    async work() {
      this.signals.push(currentCall().signal);
    }

    @Detached()
    watch(): Observable<unknown> {
      return this.inner();
    }

    @Timeout('20s')
    inner(): Observable<unknown> {
      this.signals.push(currentCall().signal);
      return from([currentCall().remainingMs]);
    }

    @Timeout(50)
    async run(body: () => unknown) {
      await body();
      return never();
    }
  }

  it('frees a method of any kind from its caller, and keeps its kind of result', async () => {
    const jobs = (await boot({ providers: [Jobs] })).app.get(Jobs);
    const seen: unknown[] = [];
    await failure(
      jobs.run(() => {
        seen.push(jobs.remainingMs());
        jobs.watch().subscribe((ms: any) => seen.push(ms > 50, currentCall().remainingMs <= 50));
        return jobs.work();
      }),
    );
    expect(seen).toEqual([Infinity, true, true]);
    expect(jobs.signals.map(({ aborted }) => aborted)).toEqual([false, false]);
  });
});

it('refuses @CancelOn on a provider, and an option that it does not know', async () => {
  class Provider {
    @CancelOn()
    async load() {}
  }
  await expect(boot({ providers: [Provider] })).rejects.toThrow(/@CancelOn on Provider.load/);
  await expect(boot({}, { cancelOn: { hangup: true } as never })).rejects.toThrow(
    'cancelOn.hangup',
  );
});
