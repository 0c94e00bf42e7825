import { describe, expect, it } from '@jest/globals';
import { HttpModule, HttpService } from '@nestjs/axios';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import ky from 'ky';
import { Retry } from 'nestjs-ballast';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-ballast/health';
import { createFetch, getFetchToken, InjectFetch, ResilientHttpModule } from 'nestjs-ballast/http';
import { firstValueFrom } from 'rxjs';
import { boot } from '../support/app.js';
import { failure } from '../support/async.js';
import { hang, ok, quick, reset, server, status } from './server.js';

@Injectable()
class Stock {
  constructor(@InjectFetch('stock') readonly fetch: typeof globalThis.fetch) {}
}

async function bootStock(stages = {}, options = {}) {
  const imports = [
    ResilientHttpModule.register({ name: 'stock', ...stages }),
    ResilienceHealthModule,
  ];
  const booted = await boot({ imports, providers: [Stock] }, options);
  const health = () => booted.app.get(ResilienceHealthIndicator).check().resilience.status;
  const links = () => booted.resilience.snapshot().methods[0]!.pipeline;
  return { ...booted, fetch: booted.app.get(Stock).fetch, health, links };
}

describe('ResilientHttpModule', () => {
  it('has the standard stack', async () => {
    const { links } = await bootStock({ outboundRateLimit: { limit: 1, interval: '1s' } });
    expect(links().map(({ kind, settings }) => [kind, settings.limit])).toEqual([
      ['outboundRateLimit', 1],
      ['totalTimeout', 30_000],
      ['retry', undefined],
      ['circuitBreaker', undefined],
      ['attemptTimeout', 10_000],
    ]);
  });

  it("takes a field from the client, else the application's defaults", async () => {
    const defaults = { timeout: { attempt: '2s', total: '4s' }, retry: 5, bulkhead: 1 };
    const { links } = await bootStock({ timeout: '1s', circuitBreaker: false }, { defaults });
    const values = links().map(({ settings }) => settings.limit ?? settings.attempts);
    expect(values).toEqual([4000, 5, 1000]);
  });

  it('is seen by events, the snapshot and health, with no path or query', async () => {
    const api = await server(status(503));
    const circuitBreaker = { minimumCalls: 3 };
    const app = await bootStock({ baseUrl: api.url, retry: quick, circuitBreaker });
    await app.fetch('/items?token=secret');
    expect(app.events[0]).toMatchObject({ type: 'retry', policy: 'stock' });
    expect((app.events[0] as any).error.message).toBe(`${api.url} answered 503`);
    expect(app.resilience.circuitBreaker('stock', api.url).state).toBe('open');
    expect(app.resilience.snapshot().methods).toMatchObject([
      { method: 'stock', attempts: 3, calls: { failure: 1 } },
    ]);
    expect(app.health()).not.toBe('down');
  });

  it('lets a critical breaker speak for the base URL alone', async () => {
    const [api, other] = [await server(status(503)), await server(status(503))];
    const circuitBreaker = { minimumCalls: 2, critical: true };
    const { fetch, health } = await bootStock({ baseUrl: api.url, retry: quick, circuitBreaker });
    await fetch(other.url);
    expect(health()).toBe('up');
    await fetch('/');
    expect(health()).toBe('down');
  });

  it('registers several clients, one of them from a factory', async () => {
    const api = await server(ok);
    @Module({ providers: [{ provide: 'URL', useValue: api.url }], exports: ['URL'] })
    class Config {}
    const { app } = await boot({
      imports: [
        ResilientHttpModule.register({ name: 'prices', baseUrl: `${api.url}/prices` }),
        ResilientHttpModule.registerAsync({
          name: 'stock',
          imports: [Config],
          inject: ['URL'],
          useFactory: async (url: string) => ({ baseUrl: `${url}/stock` }),
        }),
      ],
      providers: [Stock],
    });
    await app.get(Stock).fetch('1');
    await app.get(getFetchToken('prices'))('2');
    expect(api.requests.map(({ url }) => url)).toEqual(['/stock/1', '/prices/2']);
  });

  it.each([
    [{ baseUrl: 'localhost:3000' }, /"stock": option "baseUrl" must be an http or https URL/],
    [{ baseUrl: 'https://api.example/?key=1' }, /option "baseUrl"/],
    [{ baseURL: 'https://api.example' }, /option "baseURL" is unknown/],
    [{ retry: { attempts: 0 } }, /"stock".*attempts/],
    [{ outboundRateLimit: { limit: 1 } }, /stock.*"interval" is required/],
    [{ circuitBreaker: { critical: true } }, /needs a "baseUrl"/],
    [{ name: undefined }, /option "name"/],
  ])('refuses %j', async (stages, message) => {
    expect((await failure(bootStock(stages))).message).toMatch(message);
  });

  it('refuses a name that is taken', async () => {
    const error = await failure(bootStock({}, { presets: { stock: { timeout: '1s' } } }));
    expect(error.message).toMatch(/a preset or another client has this name/);
  });

  it('says that it needs ResilienceModule', async () => {
    const module = ResilientHttpModule.register({ name: 'stock' });
    const booting = NestFactory.createApplicationContext(module, { abortOnError: false });
    expect((await failure(booting)).message).toMatch(/import ResilienceModule.forRoot/);
  });
});

describe('inside other clients', () => {
  const stages = { retry: quick, circuitBreaker: false, timeout: '1s' };

  async function inAxios() {
    const http = HttpModule.registerAsync({
      imports: [ResilientHttpModule.register({ name: 'stock', ...stages })],
      inject: [getFetchToken('stock')],
      useFactory: (fetch: typeof globalThis.fetch) => ({ adapter: 'fetch', env: { fetch } }),
    });
    const service = (await boot({ imports: [http] })).app.get(HttpService);
    return async (url: string, headers = {}) =>
      (await firstValueFrom(service.post(url, { n: 1 }, { headers }))).data;
  }

  async function inKy() {
    const client = ky.create({ fetch: createFetch(stages), retry: 0, timeout: false });
    return (url: string, headers = {}) => client.post(url, { json: { n: 1 }, headers }).text();
  }

  describe.each([
    ['@nestjs/axios', inAxios],
    ['ky', inKy],
  ])('%s', (_name, create) => {
    const key = { 'Idempotency-Key': 'k' };

    it('retries a POST that has a key', async () => {
      const api = await server(status(503), hang, ok);
      expect(await (await create())(api.url, key)).toBe('ok');
      expect(api.requests.map(({ body }) => String(body))).toEqual(Array(3).fill('{"n":1}'));
    });

    it("throws the client's own error for the last response", async () => {
      const api = await server(status(503), ok);
      expect((await failure((await create())(api.url))).response.status).toBe(503);
    });

    it.each([
      ['a 503', status(503)],
      ['a lost connection', reset],
    ])('is not retried again by a method after %s', async (_failure, reply) => {
      const api = await server(reply);
      const post = await create();
      class Orders {
        @Retry(quick)
        async place() {
          return post(api.url, key);
        }
      }
      await failure(new Orders().place());
      expect(api.requests).toHaveLength(3);
    });
  });
});
