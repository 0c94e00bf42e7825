import { describe, expect, it } from '@jest/globals';
import { Body, Controller, type INestApplication, Module, Post, Scope } from '@nestjs/common';
import { APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Idempotent, ResilienceModule } from 'nestjs-ballast';
import { map } from 'rxjs';
import { platforms, serve } from '../support/app.js';
import { delay } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

const KEY = { 'idempotency-key': 'k' };

describe.each(platforms)('however an application on %s is put together', (platform) => {
  it.each(['first', 'last'])(
    'replays with the module imported %s, and its options late',
    async (place) => {
      let [runs, stamp] = [0, 0];
      @Controller()
      class Orders {
        @Idempotent() @Post() create() {
          return ++runs;
        }
      }
      const envelope = {
        intercept: (_: unknown, next: any) =>
          next.handle().pipe(map((data) => ({ data, at: ++stamp }))),
      };
      @Module({
        controllers: [Orders],
        providers: [{ provide: APP_INTERCEPTOR, useValue: envelope }],
      })
      class Shop {}
      const imports = [
        ResilienceModule.forRootAsync({ useFactory: () => delay(10).then(() => ({})) }),
        Shop,
      ];
      @Module({ imports: place === 'first' ? imports : imports.reverse() })
      class App {}

      const adapter = platform === 'express' ? new ExpressAdapter() : new FastifyAdapter();
      const app: INestApplication = await NestFactory.create(App, adapter, {
        logger: false,
        abortOnError: false,
      });
      afterTest(() => app.close());
      await app.listen(0, '127.0.0.1');
      const send = async () =>
        (await fetch(await app.getUrl(), { method: 'POST', headers: KEY })).text();
      expect([await send(), await send()]).toEqual(Array(2).fill('{"data":1,"at":1}'));
    },
  );

  it('replays an inherited route of a request-scoped controller that is idempotent as a class', async () => {
    let runs = 0;
    class Base {
      @Post('a') create() {
        return ++runs;
      }
    }
    @Idempotent()
    @Controller({ scope: Scope.REQUEST })
    class Orders extends Base {}
    const { post } = await serve(platform, { controllers: [Orders] });
    const send = async () => (await post('/a', {}, KEY)).text();
    expect([await send(), await send()]).toEqual(['1', '1']);
  });

  it("keeps requests apart when middleware resumes one in another's context", async () => {
    @Controller()
    class Orders {
      @Post('a') @Idempotent() create(@Body() body: object) {
        return body;
      }
    }
    const parked: (() => void)[] = [];
    @Module({})
    class Batching {
      configure(consumer: any) {
        const batch = (_request: unknown, _response: unknown, next: () => void) => {
          if (parked.push(next) === 2) for (const resume of parked.splice(0)) resume();
        };
        consumer.apply(batch).forRoutes('a');
      }
    }
    const { post } = await serve(platform, { controllers: [Orders], imports: [Batching] });
    const send = async (key: string) => {
      const reply = await post('/a', { key }, { 'idempotency-key': key });
      return [await reply.json(), reply.headers.get('idempotent-replayed')];
    };
    for (const replayed of [null, 'true']) {
      expect(await Promise.all([send('x'), send('y')])).toEqual([
        [{ key: 'x' }, replayed],
        [{ key: 'y' }, replayed],
      ]);
    }
  });
});
