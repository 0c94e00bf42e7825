import { describe, expect, it } from '@jest/globals';
import { CacheInterceptor, CacheKey, CacheModule } from '@nestjs/cache-manager';
import { Controller, Get, Injectable, UseInterceptors } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { degradations, Detached, Fallback, Idempotent, Timeout } from 'nestjs-ballast';
import { firstValueFrom } from 'rxjs';
import { bootService, platforms, serve } from '../support/app.js';
import { afterTest } from '../support/cleanup.js';
import { freePort } from '../support/servers/server-process.js';

@Injectable()
class Prices {
  isUp = false;
  runs = 0;

  @Fallback({ value: 'list' }, { label: 'list, é' })
  async price() {
    if (!this.isUp) throw new Error('down');
    return `live ${++this.runs}`;
  }

  @Detached()
  async shared() {
    return this.price();
  }

  @Idempotent({ key: () => 'one' })
  async quote() {
    return this.price();
  }

  @Timeout('1s')
  async labelsAround(method: 'price' | 'shared' | 'quote') {
    const before = degradations();
    await this[method]();
    return [before, await this.labels()];
  }

  @Timeout('1s')
  async labels() {
    return degradations();
  }
}

describe('degradations()', () => {
  it.each(['price', 'shared', 'quote'] as const)(
    'has the labels of a call through %s',
    async (method) => {
      const { service } = await bootService(Prices);
      // The second quote is a replay.
      for (let call = 0; call < 2; call++) {
        expect(await service.labelsAround(method)).toEqual([[], ['list, é']]);
      }
      expect([degradations(), await service.labels()]).toEqual([[], []]);
    },
  );

  it.each(platforms)(
    'has those of the request, in an undecorated route on %s',
    async (platform) => {
      @Controller()
      class Routes {
        constructor(private readonly prices: Prices) {}

        @Get()
        async get() {
          return [degradations(), await this.prices.price(), degradations()];
        }
      }
      const app = await serve(platform, { controllers: [Routes], providers: [Prices] });
      expect(await (await app.get('/')).json()).toEqual([[], 'list', ['list, é']]);
    },
  );
});

describe("Nest's CacheInterceptor", () => {
  class ByUser extends CacheInterceptor {
    readonly #prefix = 'user';
    protected override trackBy() {
      return this.#prefix;
    }
  }

  @Controller()
  class Routes {
    constructor(private readonly prices: Prices) {}

    @Get('global')
    @MessagePattern('global')
    @CacheKey('price')
    global() {
      return this.prices.price();
    }

    @Get('own')
    @UseInterceptors(ByUser)
    own() {
      return this.prices.shared();
    }
  }

  async function start(platform, path: string, prepare?) {
    const global = { provide: APP_INTERCEPTOR, useClass: CacheInterceptor };
    const providers = path === 'global' ? [Prices, global] : [Prices];
    const metadata = { imports: [CacheModule.register()], controllers: [Routes], providers };
    const app = await serve(platform, metadata, undefined, prepare);
    return { ...app, prices: app.app.get(Prices) };
  }

  describe.each(platforms)('on %s', (platform) => {
    it.each(['global', 'own'])('stores a good answer, and no degraded one (%s)', async (path) => {
      const { get, prices } = await start(platform, path);
      const ask = async () => {
        const response = await get(`/${path}`);
        return [await response.text(), response.headers.get('x-degraded')];
      };
      expect([await ask(), await ask()]).toEqual(Array(2).fill(['list', 'list%2C %C3%A9']));
      prices.isUp = true;
      expect([await ask(), await ask()]).toEqual(Array(2).fill(['live 1', null]));
    });
  });

  it('does the same for a message', async () => {
    const options = {
      transport: Transport.TCP,
      options: { host: '127.0.0.1', port: await freePort() },
    };
    const { prices } = await start('express', 'global', async (app) => {
      app.connectMicroservice(options, { inheritAppConfig: true });
      await app.startAllMicroservices();
    });
    const client = ClientProxyFactory.create(options as never) as any;
    afterTest(() => client.close());
    const ask = () => firstValueFrom(client.send('global', {}));
    expect(await ask()).toBe('list');
    prices.isUp = true;
    expect([await ask(), await ask()]).toEqual(['live 1', 'live 1']);
  });
});
