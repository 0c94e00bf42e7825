import { once } from 'node:events';
import { get } from 'node:http';
import { connect } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, Module, Sse } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  Bulkhead,
  Idempotent,
  MemoryIdempotencyStore,
  ResilienceModule,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { ResilienceHealthModule } from 'nestjs-ballast/health';
import { concat, NEVER, of } from 'rxjs';
import { boot, type Platform, platforms, serve } from '../support/app.js';
import { deferred, delay, failure, never, track, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';

@Injectable()
class Pool {
  open = true;
  onModuleDestroy() {
    this.open = false;
  }
}

@Injectable()
class Jobs {
  runs = 0;

  @Retry({ backoff: (_attempt, error: any) => error.waitMs, attempts: 2 })
  async flaky(waitMs: number) {
    if (this.runs++ === 0) throw Object.assign(new Error('down'), { waitMs });
    return 'done';
  }

  @Bulkhead({ maxConcurrent: 1, maxQueue: 1 })
  async one<T>(work: Promise<T>) {
    return work;
  }

  @Idempotent({ key: () => 'order', fingerprint: false })
  @Timeout(10)
  async late(work: Promise<string>) {
    return work;
  }
}

@Controller()
class Routes {
  entered = false;
  gate = deferred();
  constructor(private pool: Pool) {}

  @Get('now')
  now() {
    return { open: this.pool.open };
  }

  @Get('slow')
  async slow() {
    this.entered = true;
    await this.gate.promise;
    return this.now();
  }

  @Sse('events')
  events() {
    return concat(of({ data: 'hello' }), NEVER);
  }
}

/** What a handler of the application's own does. */
function signal(app: { close(): Promise<void> }, name: NodeJS.Signals = 'SIGTERM') {
  let closing!: Promise<void>;
  process.once(name, () => (closing = app.close()));
  process.emit(name);
  return closing;
}

async function start(platform: Platform, health?: object) {
  const imports = health ? [ResilienceHealthModule.forRoot(health)] : [];
  const served = await serve(platform, { imports, providers: [Pool, Jobs], controllers: [Routes] });
  const { app } = served;
  return { ...served, pool: app.get(Pool), jobs: app.get(Jobs), routes: app.get(Routes) };
}

describe.each(platforms)('a signal on %s', (platform) => {
  it('fails readiness, serves for the drain, and keeps pools open for an undecorated request', async () => {
    const { app, get, pool, routes } = await start(platform, { drain: '2s' });
    const slow = get('/slow');
    await until(() => routes.entered);
    const closing = signal(app);

    const [ready, live, now] = await Promise.all(
      ['/health/ready', '/health/live', '/now'].map((path) => get(path)),
    );
    expect([ready.status, live.status]).toEqual([503, 200]);
    expect(await ready.json()).toMatchObject({ status: 'shutting_down' });
    expect([now.headers.get('connection'), await now.json()]).toEqual(['close', { open: true }]);

    await until(() => !app.getHttpServer().listening);
    await delay(50);
    routes.gate.resolve();
    expect([(await slow).headers.get('connection'), await (await slow).json()]).toEqual([
      'close',
      { open: true },
    ]);
    await closing;
    expect(pool.open).toBe(false);
    expect(logged(/still running|^error/)).toEqual([]);
  });

  it('does not wait for an event stream', async () => {
    const { app, get } = await start(platform, { drain: 0, grace: '1h' });
    const body = (await get('/events')).text().catch(() => 'cut');
    await signal(app);
    expect(await body).toBe('cut');
  });

  it('waits for running work without the health module, and leaves the server to Nest', async () => {
    const { app, get, pool, jobs } = await start(platform);
    const work = deferred();
    const calls = Promise.all([jobs.one(work.promise), jobs.one(work.promise)]);
    const closing = signal(app);
    await delay(1200);
    expect(await (await get('/now')).json()).toEqual({ open: true });
    work.resolve();
    await Promise.all([calls, closing]);
    expect(pool.open).toBe(false);
  });
});

describe('a signal', () => {
  it("does not keep Fastify's onClose hooks from running", async () => {
    const closed = jest.fn(async () => undefined);
    const imports = [ResilienceHealthModule.forRoot({ drain: 0 })];
    const { app } = await serve('fastify', { imports }, {}, (app) => {
      app.getHttpAdapter().getInstance().addHook('onClose', closed);
    });
    await signal(app);
    expect(closed).toHaveBeenCalledTimes(1);
  });

  it('lets a short backoff run its course, and skips the drain for SIGINT', async () => {
    const { app, jobs } = await start('express', { drain: '1h' });
    const call = jobs.flaky(100);
    await signal(app, 'SIGINT');
    expect(await call).toBe('done');
  });

  it('cancels long waits, then gives up on work that hangs', async () => {
    const { app, jobs } = await start('express', { grace: 300 });
    void jobs.one(never());
    const [queued, sleeping] = [failure(jobs.one(never())), failure(jobs.flaky(25_000))];
    await signal(app);
    expect([(await queued).code, (await sleeping).message, jobs.runs]).toEqual([
      'BULKHEAD_FULL',
      'down',
      1,
    ]);
    expect(logged(/still running after 300 ms/)).toHaveLength(1);
  });

  it('records a result that outlived its caller before any module, however deep or global, is destroyed', async () => {
    const order: string[] = [];
    const store = new MemoryIdempotencyStore();
    const complete = store.complete.bind(store);
    store.complete = async (...args) => (await delay(20), order.push('saved'), complete(...args));
    const closer = (name: string) => ({
      provide: name,
      useValue: { onModuleDestroy: () => order.push(name) },
    });
    @Module({ providers: [closer('feature')] })
    class Feature {}
    const global = { module: class Shared {}, global: true, providers: [closer('global')] };
    const { app } = await boot(
      { imports: [Feature, global], providers: [Jobs, closer('root')] },
      { idempotency: { store } },
    );
    const work = deferred<string>();
    expect((await failure(app.get(Jobs).late(work.promise))).code).toBe('TIMEOUT');
    const closing = signal(app);
    await delay(50);
    work.resolve('receipt');
    await closing;
    expect(order).toEqual(['saved', 'root', 'feature', 'global']);
  });

  it('is listened for only while someone else listens', async () => {
    await boot({});
    const listener = () => undefined;
    expect(process.listenerCount('SIGTERM')).toBe(0);
    process.on('SIGTERM', listener);
    process.off('SIGTERM', listener);
    expect(process.listenerCount('SIGTERM')).toBe(0);
  });
});

describe('app.close()', () => {
  it('does not drain, even after an earlier application was signalled', async () => {
    await signal((await boot({})).app);
    const { app, pool } = await start('express', { drain: '1h', grace: '1h' });
    await app.close();
    expect(pool.open).toBe(false);
  });

  it('ends waits, lets running work finish, and is not held by hung work under fake timers', async () => {
    const { app } = await boot({ providers: [Jobs, Pool] });
    const jobs = app.get(Jobs);
    const pool = app.get(Pool);
    const running = jobs.one(delay(20).then(() => pool.open));
    const sleeping = track(jobs.flaky(25_000));
    await app.close();
    expect([await running, sleeping.state]).toEqual([true, 'rejected']);

    const hung = await boot({ providers: [Jobs] });
    jest.useFakeTimers();
    afterTest(() => jest.useRealTimers());
    const call = track(hung.app.get(Jobs).one(never()));
    await hung.app.close();
    expect(call.state).toBe('pending');
  });

  it('drains when it is passed SIGTERM', async () => {
    const { app, get } = await start('express', { drain: '2s' });
    const closing = (app as any).close('SIGTERM');
    await until(() => logged(/no longer ready/).length === 1);
    expect((await get('/health/ready')).status).toBe(503);
    await closing;
  });
});

describe('a signal', () => {
  const SIZE = 30 * 2 ** 20;

  @Controller()
  class Downloads {
    @Get('large')
    large() {
      return 'x'.repeat(SIZE);
    }
  }

  it.each(platforms)('gives a slow client of %s the grace to take its answer', async (platform) => {
    const imports = [ResilienceHealthModule.forRoot({ drain: 0, grace: '20s' })];
    const { app, url } = await serve(platform, { imports, controllers: [Downloads] });
    const [response] = await once(get(`${url}/large`), 'response');
    const closing = signal(app);
    await until(() => !app.getHttpServer().listening);
    await delay(100);
    expect((await buffer(response)).length).toBe(SIZE);
    await closing;
  });

  it.each([[{ drain: 0 }], [{}]])(
    'sends HTTP/2 clients away, and answers first (%j)',
    async (health) => {
      @Module({
        imports: [ResilienceModule.forRoot(), ResilienceHealthModule.forRoot(health)],
        providers: [Pool],
        controllers: [Routes],
      })
      class Root {}
      const app = await NestFactory.create(Root, new FastifyAdapter({ http2: true }), {
        logger: false,
      });
      await app.listen(0, '127.0.0.1');
      const [idle, busy] = [connect(await app.getUrl()), connect(await app.getUrl())];
      afterTest(() => [idle, busy].forEach((session) => session.destroy()));
      await buffer(idle.request({ ':path': '/now' }));
      const slow = buffer(busy.request({ ':path': '/slow' }));
      const routes = app.get(Routes);
      await until(() => routes.entered);

      const sentAway = once(idle, 'goaway');
      const closing = signal(app);
      await sentAway;
      await delay(50);
      routes.gate.resolve();
      expect(String(await slow)).toBe('{"open":true}');
      await closing;
    },
  );
});
