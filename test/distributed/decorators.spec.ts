import { expect, it } from '@jest/globals';
import { Controller, Get, Injectable, ServiceUnavailableException } from '@nestjs/common';
import { Bulkhead, CircuitBreaker, OutboundRateLimit, Priority } from 'nestjs-ballast';
import { getFetchToken, ResilientHttpModule } from 'nestjs-ballast/http';
import { RedisDistributedState } from 'nestjs-ballast/redis';
import { concat, firstValueFrom, NEVER, Observable, of, Subject, switchMap } from 'rxjs';
import { boot, bootService, platforms, serve } from '../support/app.js';
import { deferred, failure, track, until } from '../support/async.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis } from '../support/redis.js';
import { newPrefix, outage, useRedis } from './support.js';

const distributed = true;
const partitionBy = (tenant: string) => tenant;

@Injectable()
class Hooks {
  @CircuitBreaker({ name: 'hooks', minimumCalls: 2, partitionBy, distributed })
  async deliver(_tenant: string, work: () => unknown = () => undefined) {
    await work();
  }

  @OutboundRateLimit({ limit: 1, interval: '1h', partitionBy, distributed })
  async notify(_tenant: string) {}

  @Bulkhead({ maxConcurrent: 1, partitionBy, distributed })
  async sync(_tenant: string, work: () => unknown = () => undefined) {
    await work();
  }

  @Bulkhead({ maxConcurrent: 1, distributed })
  watch(topic: string): Observable<string> {
    return concat(of(topic), NEVER);
  }

  @Bulkhead({ name: 'reports', maxConcurrent: 1, maxQueue: 1, distributed })
  async report(work: () => unknown) {
    await work();
  }

  @Priority('critical')
  async urgentReport(work: () => unknown) {
    await this.report(work);
  }
}

const ODD_TENANTS = ['', '{}', 'a}b{c', '"]', 'x\n\0', '\ud800', 'é'.repeat(5000), '__proto__'];

describeRedis('distributed decorators', () => {
  const redis = useRedis();

  async function moduleOptions(prefix: string) {
    const client = await connectRedis('ioredis', redis);
    return { distributedState: new RedisDistributedState(client, { prefix, timeout: '10s' }) };
  }

  async function instances(prefixes = Array(2).fill(newPrefix())) {
    return Promise.all(prefixes.map(async (it) => bootService(Hooks, await moduleOptions(it))));
  }

  it('share a breaker for each partition, whatever its text', async () => {
    const [a, b] = await instances();
    for (const tenant of ODD_TENANTS) {
      for (const { service } of [a, b]) await failure(service.deliver(tenant, outage));
    }
    const stateOf = (tenant: string) => b.resilience.circuitBreaker('hooks', tenant).state;
    await until(() => ODD_TENANTS.every((tenant) => stateOf(tenant) === 'open'));
    await b.service.deliver('another');
  });

  it('pass on more trips than fit in one exchange', async () => {
    const prefix = newPrefix();
    const [a, b] = await instances([prefix, prefix]);
    for (let tenant = 0; tenant < 1200; tenant++) {
      a.resilience.circuitBreaker('hooks', tenant).trip();
    }
    const openOn = ({ resilience }) =>
      resilience.snapshot().circuitBreakers.filter(({ state }) => state === 'open').length;
    await until(() => openOn(b) === 1200);
    const [late] = await instances([prefix]);
    await until(() => openOn(late) === 1200);
  });

  it('share a limit and slots for each partition, whatever its text', async () => {
    const [a, b] = await instances();
    const { promise, resolve } = deferred();
    for (const tenant of ODD_TENANTS) {
      await a.service.notify(tenant);
      await expect(b.service.notify(tenant)).rejects.toMatchObject({ code: 'RATE_LIMITED' });
      await new Promise<void>((started) => void a.service.sync(tenant, () => (started(), promise)));
      await expect(b.service.sync(tenant)).rejects.toMatchObject({ code: 'BULKHEAD_FULL' });
    }
    resolve();
  });

  it('share nothing across prefixes', async () => {
    for (const { service } of await instances([newPrefix(), newPrefix()])) {
      await expect(service.notify('acme')).resolves.toBeUndefined();
    }
  });

  it('hold a slot while an Observable flows, and free it in time for switchMap', async () => {
    const [a, b] = await instances();
    const topics = new Subject<string>();
    const seen: unknown[] = [];
    const note = (value: unknown) => seen.push(value);
    const subscription = topics
      .pipe(switchMap((topic) => a.service.watch(topic)))
      .subscribe({ next: note, error: note });
    for (const [index, topic] of ['one', 'two', 'three'].entries()) {
      topics.next(topic);
      await until(() => seen.length > index);
      expect(seen[index]).toBe(topic);
    }
    const watchOnB = () => firstValueFrom(b.service.watch('b')).catch(({ code }) => code);
    expect(await watchOnB()).toBe('BULKHEAD_FULL');
    subscription.unsubscribe();
    await until(async () => (await watchOnB()) === 'b');
  });

  it('shed a waiting call for a critical one', async () => {
    const [a, b] = await instances();
    const { promise, resolve } = deferred();
    await new Promise<void>((started) => void a.service.report(() => (started(), promise)));
    const normal = failure(b.service.report(() => undefined));
    const critical = track(b.service.urgentReport(() => undefined));
    expect((await normal).code).toBe('BULKHEAD_FULL');
    resolve();
    await until(() => critical.state === 'resolved');
  });

  it('turn waiters away at shutdown, and still send a last trip', async () => {
    const [a, b] = await instances();
    const { promise, resolve } = deferred();
    await new Promise<void>((started) => void a.service.report(() => (started(), promise)));
    const waiting = failure(b.service.report(() => undefined));
    b.resilience.circuitBreaker('hooks', 'acme').trip();
    await b.app.close();
    expect((await waiting).code).toBe('BULKHEAD_FULL');
    await until(() => a.resilience.circuitBreaker('hooks', 'acme').state === 'open');
    resolve();
  });

  it.each(platforms)('answer 503 with Retry-After on %s', async (platform) => {
    @Controller()
    class Quotes {
      @Get()
      @OutboundRateLimit({ limit: 1, interval: '1h', distributed })
      quote() {}
    }
    const prefix = newPrefix();
    const start = async () =>
      serve(platform, { controllers: [Quotes] }, await moduleOptions(prefix));
    expect((await (await start()).get('/')).status).toBe(200);
    const refused = await (await start()).get('/');
    expect(refused.status).toBe(503);
    expect(Number(refused.headers.get('retry-after'))).toBeGreaterThan(3500);
  });

  it("share an HTTP client's breaker for each origin", async () => {
    @Controller()
    class Broken {
      @Get()
      fail() {
        throw new ServiceUnavailableException();
      }
    }
    const { url } = await serve('express', { controllers: [Broken] });
    const prefix = newPrefix();
    const circuitBreaker = { minimumCalls: 2, distributed };
    const start = async () => {
      const client = ResilientHttpModule.register({ name: 'stock', retry: false, circuitBreaker });
      return boot({ imports: [client] }, await moduleOptions(prefix));
    };
    const [a, b, idle] = [await start(), await start(), await start()];
    for (const { app } of [a, b]) await app.get(getFetchToken('stock'))(url);
    await until(() => idle.resilience.circuitBreaker('stock', url).state === 'open');
    expect((await failure(idle.app.get(getFetchToken('stock'))(url))).code).toBe('CIRCUIT_OPEN');
  });
});
