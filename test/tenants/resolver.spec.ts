import { AsyncResource } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, EventPattern, MessagePattern, Transport } from '@nestjs/microservices';
import {
  Bulkhead,
  currentCall,
  detach,
  Detached,
  Fallback,
  Idempotent,
  ResilienceModule,
  Timeout,
  withTenant,
} from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { firstValueFrom } from 'rxjs';
import { server, status } from '../http/server.js';
import { boot, bootService, serve } from '../support/app.js';
import { letClsRequireNest } from '../support/cls.js';
import { failure, never, track, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { freePort } from '../support/servers/server-process.js';

@Injectable()
class Ledger {
  runs = 0;
  isDown = false;

  @Timeout('5s')
  async whose() {
    return this.detached();
  }

  @Detached()
  @Timeout('5s')
  async detached() {
    return currentCall().tenant;
  }

  @Idempotent({ key: () => 'k' })
  async charge() {
    return ++this.runs;
  }

  @Fallback({ stale: '1h', key: () => 'k' })
  async balance() {
    if (this.isDown) throw new Error('down');
    return ++this.runs;
  }
}

it('reaches the calls below a message and an event, also from undecorated handlers', async () => {
  const heard: unknown[] = [];
  @Controller()
  class Consumer {
    constructor(private readonly ledger: Ledger) {}

    @MessagePattern('ask')
    ask() {
      return this.ledger.whose();
    }

    @EventPattern('tell')
    async tell() {
      heard.push(await this.ledger.whose());
    }
  }
  const options = {
    transport: Transport.TCP,
    options: { host: '127.0.0.1', port: await freePort() },
  };
  const tenant = (message) => message.data.tenant;
  await serve(
    'express',
    { controllers: [Consumer], providers: [Ledger] },
    { tenant },
    async (app) => {
      app.connectMicroservice(options);
      await app.startAllMicroservices();
    },
  );
  const client = ClientProxyFactory.create(options as never) as any;
  afterTest(() => client.close());
  client.emit('tell', { tenant: 7 });
  expect(await firstValueFrom(client.send('ask', { tenant: 'acme' }))).toBe('acme');
  await until(() => heard.length);
  expect(heard).toEqual(['7']);
});

it('can read nestjs-cls, outside any request too', async () => {
  await letClsRequireNest();
  const { ClsModule, ClsService } = await import('nestjs-cls');
  @Module({
    imports: [
      ClsModule.forRoot({ global: true }),
      ResilienceModule.forRootAsync({
        inject: [ClsService],
        useFactory: (cls) => ({ tenant: () => cls.get('tenant') }),
      }),
    ],
    providers: [Ledger],
  })
  class Root {}
  const app = await NestFactory.createApplicationContext(Root, { logger: false });
  afterTest(() => app.close());
  const charge = (tenant: string) =>
    app.get(ClsService).runWith({ tenant } as never, () => app.get(Ledger).charge());
  expect([await charge('a'), await charge('b'), await charge('a')]).toEqual([1, 2, 1]);
});

describe('after the end of a request', () => {
  it('detached work keeps its tenant, and a stray callback is refused', async () => {
    let stray!: <T>(work: () => T) => T;
    let detached!: typeof stray;
    const capture = () => AsyncResource.bind((work) => work());
    @Controller()
    class Routes {
      constructor(private readonly ledger: Ledger) {}

      @Get()
      get() {
        [stray, detached] = [capture(), detach(capture)];
        return this.ledger.charge();
      }
    }
    const { app, get } = await serve(
      'express',
      { controllers: [Routes], providers: [Ledger] },
      { tenant: (it) => it.headers.who },
    );
    const ledger = app.get(Ledger);
    await (await get('/', { headers: { who: 'acme' } })).text();
    await until(() => stray(() => currentCall().tenant) === undefined);
    expect(await detached(() => ledger.charge())).toBe(1);
    expect((await failure(stray(() => ledger.charge()))).message).toMatch(
      /no longer known.*withTenant/,
    );
    expect(await stray(() => withTenant('acme', () => ledger.charge()))).toBe(1);
  });
});

it.each([[() => ({ id: 1 })], [async () => 'a']])(
  'a tenant that cannot be read gets nothing stored',
  async (tenant) => {
    const { service } = await bootService(Ledger, { tenant: tenant as never });
    expect((await failure(service.charge())).message).toMatch(/must be a string or a number/);
    await service.balance();
    service.isDown = true;
    expect((await failure(service.balance())).message).toBe('down');
  },
);

describe("partitionBy: 'tenant'", () => {
  class Reports {
    @Bulkhead({ maxConcurrent: 1, partitionBy: 'tenant' })
    async build(work: unknown) {
      return work;
    }
  }

  it('gives each tenant its own state', async () => {
    const { service } = await bootService(Reports, { tenant: () => undefined });
    track(withTenant('acme', () => service.build(never())));
    expect((await failure(withTenant('acme', () => service.build(1)))).code).toBe('BULKHEAD_FULL');
    expect(await withTenant('globex', () => service.build(1))).toBe(1);
  });

  it('works in a fetch client', async () => {
    const { url } = await server(status(503));
    const client = createFetch({
      retry: false,
      circuitBreaker: { minimumCalls: 1, partitionBy: 'tenant' },
    });
    const send = (tenant: string) =>
      withTenant(tenant, () =>
        client(url).then(
          (it) => it.status,
          (it) => it.code,
        ),
      );
    expect([await send('a'), await send('a'), await send('b')]).toEqual([503, 'CIRCUIT_OPEN', 503]);
  });

  it('fails boot without a resolver', async () => {
    await expect(boot({ providers: [Reports] })).rejects.toThrow('needs forRoot({ tenant');
  });
});
