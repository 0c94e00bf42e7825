import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, Module, Post } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  Fallback,
  Idempotent,
  Resilience,
  ResilienceModule,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { getFetchToken, ResilientHttpModule } from 'nestjs-ballast/http';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import { firstValueFrom, of } from 'rxjs';
import { useRedis } from '../distributed/support.js';
import { ok, server, status } from '../http/server.js';
import { boot, serve } from '../support/app.js';
import { advance, failure, never, track, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis } from '../support/redis.js';

const coded = (code: string) =>
  jest.fn(() => Promise.reject(Object.assign(new Error(code), { code })));
const quick = { backoff: { delay: 0 } };

@Injectable()
class Shop {
  @Fallback({ value: 'none' })
  @Retry({ attempts: 3, ...quick })
  @Timeout('1s')
  async find(work = (): unknown => 0) {
    return work();
  }

  @Idempotent({ key: () => Math.random(), fingerprint: false })
  @Timeout('1s')
  async pay(work = (): unknown => 0) {
    return work();
  }

  @Resilience('bank')
  @Timeout('8s')
  async history() {}

  @Bulkhead({ name: 'pdf', maxConcurrent: 2 })
  @CircuitBreaker({ name: 'printer' })
  async render(work = (): unknown => 0) {
    return work();
  }

  @Bulkhead('pdf')
  async preview() {}
}

@Controller()
class Orders {
  @Post()
  @Timeout('1s')
  async place() {}
}

async function start(options = {}) {
  const imports = [ResilientHttpModule.register({ name: 'mail' })];
  const booted = await boot(
    { imports, providers: [Shop], controllers: [Orders] },
    { presets: { bank: { timeout: '2s', retry: 2 } }, ...options },
  );
  const links = (method: string): any =>
    Object.fromEntries(
      booted.resilience
        .snapshot()
        .methods.find((it) => it.method === method)!
        .pipeline.map(({ kind, name, settings }) => [kind, { ...settings, name }]),
    );
  const timeouts = (...methods: string[]) =>
    methods.map((method) => links(method).attemptTimeout?.limit);
  return { ...booted, shop: booted.app.get(Shop), links, timeouts };
}

describe('overrides', () => {
  it('beat decorators, with values as the environment gives them', async () => {
    const { shop, timeouts } = await start({
      overrides: {
        'Shop.find': { timeout: '3000', retry: 'false', fallback: 'False', bulkhead: undefined },
      },
    });
    const work = coded('ECONNREFUSED');
    await failure(shop.find(work));
    expect([work.mock.calls.length, timeouts('Shop.find')]).toEqual([1, [3000]]);
  });

  it('go by the narrowest name, and * turns nothing on', async () => {
    const overrides = {
      'Shop.pay': { timeout: 3 },
      bank: { timeout: 4 },
      mail: { timeout: 5 },
      '*': { timeout: 6 },
      printer: { timeout: 7 },
    };
    const { timeouts } = await start({ overrides });
    expect(
      timeouts('Shop.pay', 'Shop.history', 'mail', 'Shop.find', 'Shop.render', 'Shop.preview'),
    ).toEqual([3, 4, 5, 6, 7, undefined]);
  });

  it("change a shared state by its name, and part a method from it by the method's", async () => {
    const { resilience } = await start({ overrides: { pdf: { bulkhead: '5' } } });
    const limits = () =>
      Object.fromEntries(
        resilience.snapshot().bulkheads.map(({ policy, limit }) => [policy, limit]),
      );
    expect(limits()).toEqual({ pdf: 5 });
    resilience.update('Shop.render', { bulkhead: 1 });
    expect(limits()).toEqual({ pdf: 5, 'Shop.render': 1 });
  });

  it.each([
    [{ 'Shop.fnid': { timeout: '1s' } }, /Did you mean 'Shop.find'\?/],
    [{ 'Shop.find': { timout: '1s' } }, /"timout" is unknown/],
    [{ 'Shop.pay': { idempotent: false } }, /@Idempotent cannot be/],
    [{ '*': { retry: { idempotent: 'true' } } }, /only a decorator or preset/],
    [{ 'Shop.find': { retry: { safeOnly: false } } }, /only a decorator or preset/],
    [{ 'Orders.place': { retry: 3 } }, /POST route twice/],
    [{ 'Shop.render': { hedge: 10 } }, /not declared safe/],
    [{ bank: { hedge: 10 } }, /not declared safe/],
    [{ 'Shop.pay': { retry: 3 } }, /has @Idempotent/],
    [{ 'Shop.render': { retry: { retryOnResult: () => true } } }, /only a decorator or preset/],
  ])('refuse %j, at boot and live', async (overrides, problem) => {
    await expect(start({ overrides })).rejects.toThrow(problem);
    const { resilience } = await start();
    expect(() => resilience.update(...(Object.entries(overrides)[0] as [string, object]))).toThrow(
      problem,
    );
    expect(resilience.changes()).toEqual([]);
  });

  it('give a method that had none only a retry of what is known not to have happened', async () => {
    const { shop } = await start({ overrides: { 'Shop.render': { retry: quick } } });
    const works = [coded('ECONNREFUSED'), coded('ECONNRESET')];
    for (const work of works) await failure(shop.render(work));
    expect(works.map((work) => work.mock.calls.length)).toEqual([3, 1]);
  });
});

describe('a live change', () => {
  it('adds up, can be undone, and is announced', async () => {
    const { resilience, links, events } = await start({
      overrides: { 'Shop.find': { timeout: '2s' } },
    });
    const atBoot = links('Shop.find');
    resilience.update('Shop.find', { timeout: '3s', retry: false });
    resilience.update('Shop.find', { timeout: { total: '9s' }, retry: 5 });
    expect(links('Shop.find')).toMatchObject({
      attemptTimeout: { limit: 3000 },
      totalTimeout: { limit: 9000 },
      retry: { attempts: 5, ...quick },
    });
    resilience.undo('Shop.find');
    expect(links('Shop.find')).toEqual(atBoot);
    expect(events.map(({ type }) => type)).toEqual([
      'configuration-changed',
      'configuration-changed',
      'configuration-restored',
    ]);
    expect(logged(/"Shop.find" was changed to .*"timeout":"3s"/)).toHaveLength(1);
  });

  it("of a preset beats the boot's overrides, and adds only a safe retry", async () => {
    const { resilience, links } = await start({
      presets: { bank: { timeout: '2s' } },
      overrides: { bank: { timeout: '5s' } },
    });
    resilience.update('*', { timeout: '9s' });
    resilience.update('bank', { timeout: '1s', retry: 3 });
    expect(links('bank')).toMatchObject({
      attemptTimeout: { limit: 1000 },
      retry: { attempts: 3, safeOnly: true },
    });
  });

  it('cannot borrow safety from the defaults', async () => {
    const { resilience } = await start({ defaults: { retry: { idempotent: true } } });
    expect(() => resilience.update('Orders.place', { retry: 3 })).toThrow('POST route twice');
  });

  it('has a ttl of its own, and replaces one that it repeats', async () => {
    const { resilience } = await start();
    jest.useFakeTimers();
    resilience.update('Shop.find', { retry: false }, { ttl: '1m' });
    for (let ms = 1; ms <= 50; ms++) resilience.update('Shop.find', { timeout: ms });
    await advance(60_000);
    expect(resilience.changes()).toEqual([{ target: 'Shop.find', changes: { timeout: 50 } }]);
  });

  it('keeps an open breaker open, and ends with its ttl', async () => {
    const { resilience, links } = await start();
    jest.useFakeTimers();
    resilience.circuitBreaker('printer').trip();
    resilience.update('Shop.render', { circuitBreaker: { minimumCalls: 3 } }, { ttl: '1m' });
    expect([
      links('Shop.render').circuitBreaker.minimumCalls,
      resilience.circuitBreaker('printer').state,
    ]).toEqual([3, 'open']);
    await advance(60_000);
    expect([links('Shop.render').circuitBreaker.minimumCalls, resilience.changes()]).toEqual([
      10,
      [],
    ]);
  });
});

describeRedis('a live change in a fleet', () => {
  const redis = useRedis();
  const instance = async (prefix: string) =>
    start({
      distributedState: new RedisDistributedState(await connectRedis('ioredis', redis), { prefix }),
    });

  it('reaches those that run and those that start later, until it is undone anywhere', async () => {
    const [one, other] = [await instance('a:'), await instance('a:')];
    one.resilience.update('Shop.find', { timeout: 123 });
    one.resilience.update('Shop.pay', { timeout: 5 }, { local: true });
    await until(() => other.timeouts('Shop.find')[0] === 123);
    const late = await instance('a:');
    expect(late.timeouts('Shop.find', 'Shop.pay')).toEqual([123, 1000]);
    late.resilience.undo('Shop.find');
    await until(() => [one, other].every(({ timeouts }) => timeouts('Shop.find')[0] === 1000));
    expect([one.timeouts('Shop.pay'), other.events.map(({ type }) => type)]).toEqual([
      [5],
      ['configuration-changed', 'configuration-restored'],
    ]);
  });

  it('adds up with one that is made elsewhere at once, and outlives the loss of the store', async () => {
    const [one, other] = [await instance('c:'), await instance('c:')];
    one.resilience.update('Shop.find', { retry: false });
    other.resilience.update('Shop.find', { timeout: 7 });
    await until(() => [one, other].every(({ resilience }) => resilience.changes().length === 2));
    const client = await connectRedis('ioredis', redis);
    await client.flushall();
    await until(async () => (await client.keys('c:*')).length === 2);
    const late = await instance('c:');
    expect([late.links('Shop.find').retry, late.timeouts('Shop.find')]).toEqual([undefined, [7]]);
  });

  it('expires everywhere, also for a preset', async () => {
    const [one, other] = [await instance('b:'), await instance('b:')];
    one.resilience.update('bank', { retry: 7 }, { ttl: '5s' });
    await until(() => other.links('Shop.history').retry.attempts === 7);
    await until(() =>
      [one, other].every(({ links }) => links('Shop.history').retry.attempts === 2),
    );
    expect((await instance('b:')).resilience.changes()).toEqual([]);
  });
});

describe('configuration that fits Nest', () => {
  const presets = {
    bank: {
      retry: quick,
      classify: (error: any) => (error.code === 'DECLINED' ? ('permanent' as const) : undefined),
    },
  };
  @Injectable()
  class Bank {
    @Resilience('bank')
    async pay(work: () => unknown) {
      return work();
    }

    @Retry(quick)
    async other(work: () => unknown) {
      return work();
    }
  }
  @Module({ imports: [ResilienceModule.forFeature({ presets })], providers: [Bank] })
  class BankModule {}

  it("a module brings its preset, whose classify is that dependency's alone", async () => {
    const { app } = await boot({
      imports: [BankModule, ResilienceModule.forFeature({ presets: { more: {} } })],
    });
    const [own, other] = [coded('DECLINED'), coded('DECLINED')];
    await failure(app.get(Bank).pay(own));
    await failure(app.get(Bank).other(other));
    expect([own.mock.calls.length, other.mock.calls.length]).toEqual([1, 3]);
    await expect(boot({ imports: [BankModule] }, { presets: { bank: {} } })).rejects.toThrow(
      '"bank" is defined twice',
    );
  });

  it("an HTTP client shares its preset's breaker, and sends its headers only to its origin", async () => {
    const [own, foreign] = [await server(ok, ok, status(503)), await server(ok)];
    const client = {
      name: 'bank',
      preset: 'bank',
      baseUrl: own.url,
      retry: false,
      headers: { authorization: 'Bearer secret' },
    };
    const { app, resilience } = await boot(
      { imports: [ResilientHttpModule.register(client)] },
      {
        presets: {
          bank: { retry: 3, circuitBreaker: { minimumCalls: 3, failureRateThreshold: 30 } },
        },
      },
    );
    const send = app.get<typeof fetch>(getFetchToken('bank'));
    await send('/a');
    await send('/b', { headers: { Authorization: 'other' } });
    await send('/c');
    await send(foreign.url);
    expect(
      [...own.requests, ...foreign.requests].map(({ headers }) => headers.authorization),
    ).toEqual(['Bearer secret', 'other', 'Bearer secret', undefined]);
    expect(resilience.circuitBreaker('bank').state).toBe('open');
  });

  it("a decorator on a provider's class applies to its async methods, and to a subclass's", async () => {
    @Timeout(50)
    class Base {
      async find() {
        return never();
      }

      total() {
        return 7;
      }

      async onModuleInit() {}
    }
    @Injectable()
    class Catalog extends Base {
      @Retry(2)
      async list() {}

      async *pages() {}
    }
    const { app, resilience } = await boot({ providers: [Catalog] });
    jest.useFakeTimers();
    const call = track(app.get(Catalog).find());
    await advance(50);
    expect([call.error.code, app.get(Catalog).total()]).toEqual(['TIMEOUT', 7]);
    const timed = resilience
      .snapshot()
      .methods.filter(({ pipeline }) => pipeline.some(({ kind }) => kind === 'attemptTimeout'));
    expect(timed.map(({ method }) => method).sort()).toEqual([
      'Catalog.find',
      'Catalog.list',
      'Catalog.pages',
    ]);
  });

  it("a class's decorator leaves alone a helper, a fallback and an Observable in a promise", async () => {
    @Injectable()
    @Resilience('api')
    class Api {
      @Fallback('cached')
      async find() {
        return this.helper();
      }

      async cached() {
        return 'cached';
      }

      async helper() {
        return 'live';
      }

      async watch() {
        return of(1);
      }
    }
    const api = { circuitBreaker: true, outboundRateLimit: { limit: 2, interval: '1h' } };
    const { app, resilience } = await boot({ providers: [Api] }, { presets: { api } });
    const service = app.get(Api);
    expect([await service.find(), await firstValueFrom(await service.watch())]).toEqual([
      'live',
      1,
    ]);
    resilience.circuitBreaker('api').trip();
    expect(await service.find()).toBe('cached');
  });

  it("a route that overrides another, and calls it, has the class's decorator once", async () => {
    const work = coded('ECONNREFUSED');
    @Retry({ attempts: 3, ...quick })
    class Base {
      @Get()
      async find(): Promise<unknown> {
        return work();
      }
    }
    @Controller()
    class Special extends Base {
      @Get()
      @Retry(1)
      override async find() {
        return super.find();
      }
    }
    await (await serve('express', { controllers: [Special] })).get('/');
    expect(work).toHaveBeenCalledTimes(1);
  });
});
