import { describe, expect, it } from '@jest/globals';
import {
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  Module,
  Scope,
  SetMetadata,
  VersioningType,
} from '@nestjs/common';
import { HealthIndicatorService } from '@nestjs/terminus';
import { CircuitBreaker, Timeout } from 'nestjs-ballast';
import { Probe, ResilienceHealthModule } from 'nestjs-ballast/health';
import { throwError } from 'rxjs';
import { boot, type Platform, platforms, serve } from '../support/app.js';
import { deferred, delay, never, until } from '../support/async.js';
import { logged } from '../support/logs.js';

async function start(
  platform: Platform,
  providers: any[],
  options?: any,
  prepare?: (app: any) => unknown,
) {
  const served = await serve(
    platform,
    { imports: [ResilienceHealthModule.forRoot(options)], providers },
    {},
    prepare,
  );
  const probe = async (tag: string, init?: RequestInit) => {
    const response = await served.get(`/health/${tag}`, init);
    return { code: response.status, ...((await response.json()) as any) };
  };
  const codes = async () =>
    (await Promise.all(['live', 'ready', 'startup'].map((tag) => probe(tag)))).map(
      ({ code }) => code,
    );
  return { ...served, probe, codes };
}

@Injectable()
class Checks {
  broken = new Set<string>();

  @Probe('cache', { cacheFor: 0 })
  cache() {
    this.check('cache');
  }

  @Probe('database', { critical: true, cacheFor: 0 })
  async database() {
    this.check('database');
  }

  @Probe('worker', { tags: ['live', 'ready'], cacheFor: 0 })
  worker() {
    this.check('worker');
  }

  @Probe('migrations', { tags: ['startup'], cacheFor: 0 })
  migrations() {
    this.check('migrations');
  }

  @CircuitBreaker('reviews')
  async reviews() {}

  @CircuitBreaker({ name: 'ledger', critical: true })
  async ledger() {}

  private check(name: string) {
    if (this.broken.has(name)) throw new Error('password hunter2\nwas refused');
  }
}

describe.each(platforms)('probes on %s', (platform) => {
  it('fails only the probes that a check is critical for, and tells only the log why', async () => {
    const { app, get, probe, codes } = await start(platform, [Checks]);
    expect(await codes()).toEqual([200, 200, 200]);
    for (const [name, expected, ready] of [
      ['cache', [200, 200, 200], 'degraded'],
      ['database', [200, 503, 200], 'error'],
      ['worker', [503, 200, 200], 'degraded'],
      ['migrations', [200, 200, 503], 'ok'],
    ] as const) {
      app.get(Checks).broken = new Set([name]);
      expect([name, await codes()]).toEqual([name, expected]);
      const report = await probe('ready');
      expect(report.status).toBe(ready);
      expect(JSON.stringify(report)).not.toContain('hunter2');
    }
    expect(logged(/Probe database/)).toEqual([
      'warn: Probe database failed: "password hunter2\\nwas refused"',
      'log: Probe database passes again',
    ]);
    const down = { migrations: { status: 'down' } };
    expect(await probe('startup')).toEqual({
      code: 503,
      status: 'error',
      info: {},
      error: down,
      details: down,
    });
    expect((await get('/health/live')).headers.get('cache-control')).toBe('no-store');
    expect((await get('/health/startup', { method: 'HEAD' })).status).toBe(503);
  });

  it('lets only a critical breaker fail readiness, and none liveness', async () => {
    const { resilience, probe, codes } = await start(platform, [Checks]);
    resilience.circuitBreaker('reviews').trip();
    expect(await probe('ready')).toMatchObject({ code: 200, status: 'degraded' });
    resilience.circuitBreaker('ledger').trip();
    expect(await codes()).toEqual([200, 503, 200]);
  });

  it.each(['getHandler', 'getClass'] as const)(
    'is exempted from a global guard that reads %s',
    async (source) => {
      const guard = {
        canActivate: (context: ExecutionContext) =>
          Reflect.getMetadata('public', context[source]()) === true,
      };
      const guarded = (app: any) => app.useGlobalGuards(guard);
      const exempt = await start(
        platform,
        [],
        { decorators: [SetMetadata('public', true)] },
        guarded,
      );
      expect(await exempt.codes()).toEqual([200, 200, 200]);
      expect(await (await start(platform, [], {}, guarded)).codes()).toEqual([403, 403, 403]);
    },
  );

  it.each([
    { type: VersioningType.URI, defaultVersion: '1' },
    { type: VersioningType.HEADER, header: 'x-version', defaultVersion: '1' },
  ])('follows the global prefix and needs no version: %j', async (versioning) => {
    const prefixed = await start(platform, [], { path: '/ops/health/' }, (app) =>
      app.setGlobalPrefix('api').enableVersioning(versioning),
    );
    expect((await prefixed.get('/api/ops/health/ready')).status).toBe(200);
    const excluded = await start(platform, [], {}, (app) =>
      app.setGlobalPrefix('api', { exclude: ['health/*probe'] }).enableVersioning(versioning),
    );
    expect(await excluded.codes()).toEqual([200, 200, 200]);
  });
});

describe('a check', () => {
  it('that hangs fails at its timeout, has its signal aborted and does not hold up liveness', async () => {
    const signals: AbortSignal[] = [];
    class Hung {
      @Probe('database', { critical: true, cacheFor: '1m' })
      ping(signal: AbortSignal) {
        signals.push(signal);
        return never();
      }
    }
    const { probe, codes } = await start('express', [Hung]);
    expect((await probe('live')).code).toBe(200);
    expect(signals).toHaveLength(0);
    expect(await codes()).toEqual([200, 503, 200]);
    expect(await codes()).toEqual([200, 503, 200]);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true]);
    expect(logged(/timed out after 800 ms/)).toHaveLength(1);
  });

  it('is shared by concurrent probes, and outlives the one that started it', async () => {
    const answer = deferred();
    let runs = 0;
    class Slow {
      @Timeout('20s')
      @Probe('database', { critical: true, timeout: '20s', cacheFor: 0 })
      async ping() {
        runs++;
        await answer.promise;
      }
    }
    const { app, probe } = await start('express', [Slow]);
    let arrived = 0;
    let closed = 0;
    app.getHttpServer().on('request', (_: unknown, response: any) => {
      arrived++;
      response.on('close', () => closed++);
    });
    const first = new AbortController();
    const leaver = probe('ready', { signal: first.signal }).catch(() => 'left');
    await until(() => runs === 1);
    const others = Array.from({ length: 10 }, () => probe('ready'));
    first.abort();
    await until(() => arrived === 11 && closed === 1);
    await delay(20);
    answer.resolve();
    expect(await leaver).toBe('left');
    expect((await Promise.all(others)).map(({ code }) => code)).toEqual(Array(10).fill(200));
    expect(runs).toBe(1);
    await probe('ready');
    expect(runs).toBe(2);
  });

  it('also fails by false, a terminus result or an Observable', async () => {
    class Forms {
      @Probe('false') a() {
        return false;
      }
      @Probe('terminus') b() {
        return new HealthIndicatorService().check('db').down();
      }
      @Probe('observable') c() {
        return throwError(() => new Error('no'));
      }
      @Probe('fine') d() {
        return new HealthIndicatorService().check('db').up();
      }
    }
    const degraded = { status: 'degraded' };
    const { probe } = await start('express', [Forms]);
    expect((await probe('ready')).details).toMatchObject({
      false: degraded,
      terminus: degraded,
      observable: degraded,
      fine: { status: 'up' },
    });
  });

  it('is found when inherited, made by a factory, aliased, provided twice or on a controller', async () => {
    class Base {
      @Probe('inherited') a() {}
    }
    class Child extends Base {}
    class Made {
      @Probe('made') a() {}
    }
    @Controller()
    class Routes {
      @Probe('controller') @Get('x') a() {}
    }
    @Module({ providers: [Child], controllers: [Routes] })
    class Feature {}
    const { get } = await serve('express', {
      imports: [ResilienceHealthModule.forRoot(), Feature],
      providers: [
        Child,
        { provide: 'alias', useExisting: Child },
        { provide: 'made', useFactory: async () => new Made() },
        { provide: 'nothing', useValue: null },
        { provide: 'bare', useValue: Object.create(null) },
      ],
    });
    const { details } = (await (await get('/health/ready')).json()) as any;
    expect(Object.keys(details).sort()).toEqual(['controller', 'inherited', 'made', 'resilience']);
  });
});

describe('mistakes', () => {
  const bootWith = (...providers: any[]) =>
    boot({ imports: [ResilienceHealthModule.forRoot()], providers });

  it.each([
    [{ tags: ['readiness'] }, /@Probe on Db.ping: option "tags.0" must be one of 'live'/],
    [{ tags: [] }, /option "tags" must be a list of one or more/],
    [{ tags: 'live' }, /option "tags" must be a list/],
    [{ timeout: 'soon' }, /option "timeout" must be a duration/],
    [{ cache: 1 }, /option "cache" is unknown/],
  ])('refuses @Probe(%j)', (options, message) => {
    expect(() => {
      class Db {
        @Probe('db', options as any) ping() {}
      }
      return Db;
    }).toThrow(message);
  });

  it.each([{ drain: -1 }, { path: 'health/:id' }, { decorators: ['public'] }, { drian: 1 }])(
    'refuses forRoot(%j)',
    (options) => {
      expect(() => ResilienceHealthModule.forRoot(options as any)).toThrow(
        `ResilienceHealthModule: option "${Object.keys(options)[0]}"`,
      );
    },
  );

  it('refuses a name that is taken, and a provider without one instance', async () => {
    class A {
      @Probe('db') ping() {}
    }
    class B {
      @Probe('db') ping() {}
    }
    @Injectable({ scope: Scope.REQUEST })
    class Scoped {
      @Probe('db') ping() {}
    }
    await expect(bootWith(A, B)).rejects.toThrow(
      '@Probe on B.ping: the name "db" is taken by A.ping',
    );
    await expect(bootWith(Scoped)).rejects.toThrow(/Scoped.ping: its provider is request-scoped/);
  });

  it('warns of a drain that no signal would start', async () => {
    const { probe } = await start('express', [], { drain: '5s' });
    await probe('ready');
    await probe('ready');
    expect(logged(/enableShutdownHooks/)).toHaveLength(1);
  });
});
