import { Readable } from 'node:stream';
import { describe, expect, it } from '@jest/globals';
import { CacheInterceptor, CacheModule } from '@nestjs/cache-manager';
import {
  Controller,
  Get,
  Injectable,
  Put,
  Req,
  Res,
  ServiceUnavailableException,
  UseInterceptors,
} from '@nestjs/common';
import { currentCall, Detached, Fallback, Hedge, Retry, Timeout } from 'nestjs-ballast';
import { BehaviorSubject } from 'rxjs';
import { type Platform, platforms, serve } from '../support/app.js';
import { deferred, failure, never, until } from '../support/async.js';

const twice = { attempts: 2, backoff: () => 0 };
const raw = (it) => it.raw ?? it;
const unavailable = () => new ServiceUnavailableException();

async function shop(platform: Platform) {
  const state = { runs: 0, waiting: 0, price: deferred<string>(), response: undefined as any };

  @Injectable()
  class Prices {
    shared: Promise<string> | undefined;

    @Timeout(20)
    hang() {
      return never();
    }

    @Fallback({ value: 'spare' })
    price() {
      return state.price.promise;
    }

    @Timeout('20s')
    load() {
      return never();
    }
  }

  @Controller()
  class Routes {
    constructor(readonly prices: Prices) {}

    @Get('plain')
    plain(@Res() response) {
      state.response = response;
      return this.prices.hang();
    }

    @Get('slow')
    @Timeout(20)
    slow(@Res() response) {
      state.response = response;
      return never();
    }

    @Get('piped')
    @Retry(twice)
    async piped(@Res() response) {
      state.runs++;
      new Readable({ read() {} }).pipe(raw(response));
      throw unavailable();
    }

    @Get('report')
    @Fallback({ value: { rows: [] } })
    async report(@Res() response) {
      response.status(206).header('content-type', 'application/pdf');
      response.header('content-encoding', 'gzip').header('x-own', 'kept');
      throw unavailable();
    }

    @Put('upload')
    @Retry(twice)
    async upload(@Req() request) {
      state.runs++;
      await raw(request).toArray();
      throw unavailable();
    }

    @Get('items/:id')
    @UseInterceptors(CacheInterceptor)
    item() {
      state.waiting++;
      const { prices } = this;
      return (prices.shared ??= prices.price().finally(() => (prices.shared = undefined)));
    }

    @Get('hedged')
    @Hedge({ delay: 1 })
    async hedged() {
      if (currentCall().attempt === 1) return (this.prices.shared = this.prices.load());
      state.runs++;
      return state.price.promise;
    }

    @Get('bystander')
    bystander() {
      state.waiting++;
      return this.prices.shared;
    }
  }

  const metadata = {
    imports: [CacheModule.register()],
    controllers: [Routes],
    providers: [Prices],
  };
  const app = await serve(platform, metadata, undefined, (it) => {
    if (platform === 'express') return;
    const fastify = it.getHttpAdapter().getInstance();
    fastify.addContentTypeParser('application/octet-stream', (_request, _body, done) => done(null));
  });
  return { ...app, state };
}

describe.each(platforms)('on %s', (platform) => {
  it('a route without decorators may write late after the timeout of a provider', async () => {
    const { get, state } = await shop(platform);
    expect((await get('/plain')).status).toBe(504);
    expect(() => raw(state.response).setHeaders(new Map([['x-late', '1']]))).not.toThrow();
  });

  it('an endless source is not drained into a response that is over', async () => {
    const { get, state } = await shop(platform);
    await (await get('/slow')).text();
    let rows = 0;
    const source = new Readable({
      objectMode: true,
      read() {
        this.push(++rows < 10_000 ? 'row' : null);
      },
    });
    source.pipe(raw(state.response));
    await until(() => source.isPaused() || source.readableEnded);
    expect(rows).toBeLessThan(100);
  });

  it('a handler that has piped a stream to its response is not retried', async () => {
    const { get, state } = await shop(platform);
    expect([(await get('/piped')).status, state.runs]).toEqual([503, 1]);
  });

  it('a fallback does not inherit what the handler said of its body', async () => {
    const response = await (await shop(platform)).get('/report');
    expect([response.status, response.headers.get('x-own'), await response.json()]).toEqual([
      200,
      'kept',
      { rows: [] },
    ]);
  });

  it('a handler that has read the raw request is not retried', async () => {
    const { get, state } = await shop(platform);
    const headers = { 'content-type': 'application/octet-stream' };
    const response = await get('/upload', { method: 'PUT', body: 'data', headers });
    expect([response.status, state.runs]).toEqual([503, 1]);
  });

  it("a request that shared another's degraded load is not cached", async () => {
    const { get, state } = await shop(platform);
    const both = () => Promise.all([1, 2].map(async (id) => (await get(`/items/${id}`)).text()));
    const degraded = both();
    await until(() => state.waiting === 2);
    state.price.reject(unavailable());
    expect(await degraded).toEqual(['spare', 'spare']);
    (state.price = deferred()).resolve('good');
    expect(await both()).toEqual(['good', 'good']);
  });

  it('a request that shared the work of a hedge that lost is told to try again', async () => {
    const { get, state } = await shop(platform);
    const hedged = get('/hedged');
    await until(() => state.runs === 1);
    const bystander = get('/bystander');
    await until(() => state.waiting === 1);
    state.price.resolve('won');
    expect(await (await hedged).text()).toBe('won');
    expect(await (await bystander).json()).toMatchObject({
      statusCode: 503,
      code: 'SHARED_WORK_CANCELLED',
    });
  });
});

it('a stream inside an instance of a class is not uploaded twice', async () => {
  class Attachment {
    constructor(readonly content: Readable) {}
  }
  const sizes: number[] = [];
  class Mail {
    @Retry(twice)
    async send({ files }: { files: Attachment[] }) {
      sizes.push((await files[0].content.toArray()).length);
      throw unavailable();
    }
  }
  await failure(new Mail().send({ files: [new Attachment(Readable.from(['a']))] }));
  expect(sizes).toEqual([1]);
});

it('@Detached() returns the very promise or Subject that its method does', () => {
  class Tokens {
    @Detached()
    give(value: unknown): any {
      return value;
    }
  }
  for (const value of [Promise.resolve(), new BehaviorSubject(1)]) {
    expect(new Tokens().give(value)).toBe(value);
  }
});
