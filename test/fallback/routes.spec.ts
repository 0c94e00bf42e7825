import { describe, expect, it } from '@jest/globals';
import {
  Body,
  Catch,
  Controller,
  type ExecutionContext,
  Get,
  Header,
  Headers,
  HttpException,
  Inject,
  Injectable,
  NotFoundException,
  Param,
  Post,
  Scope,
  UseFilters,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { Bulkhead, CircuitBreaker, Degrade, Fallback, Timeout } from 'nestjs-ballast';
import { boot, platforms, serve } from '../support/app.js';
import { never, track } from '../support/async.js';

@Injectable()
class Backends {
  up = true;

  @Fallback({ value: [] }, { label: 'popular' })
  async recommended() {
    throw new Error('down');
  }

  @Fallback({ value: [] }, { label: 'zuletzt, gesehen\r\n€' })
  async recent() {
    throw new Error('down');
  }

  @CircuitBreaker({ name: 'secret-name', openDuration: '20s' })
  async guarded() {}

  @Bulkhead({ name: 'secret-name', maxConcurrent: 1 })
  async limited() {
    return never();
  }

  @Timeout(5)
  async slow() {
    return never();
  }
}

@Injectable()
class Unlisted {
  constructor(readonly backends: Backends) {}

  degrade(_error: unknown, context: ExecutionContext) {
    const { params } = context.switchToHttp().getRequest();
    return [
      context.getType(),
      context.getClass().name,
      context.getHandler().name,
      params.id,
      this.backends.up,
    ];
  }
}

@Injectable({ scope: Scope.REQUEST })
class PerRequest {
  constructor(@Inject(REQUEST) readonly request: any) {}

  degrade() {
    return { who: this.request.headers['x-who'] };
  }
}

@Catch(HttpException)
class Reshape {
  catch(error: HttpException, host: any) {
    host
      .switchToHttp()
      .getResponse()
      .status(error.getStatus())
      .send({ caught: error.getResponse() });
  }
}

@Controller()
class Pages {
  constructor(readonly backends: Backends) {}

  @Get('home')
  @Header('Cache-Control', 'max-age=600')
  home() {
    return Promise.all([
      this.backends.recommended(),
      this.backends.recent(),
      this.backends.recommended(),
    ]);
  }

  @Post('form')
  form(@Body() _body: unknown) {
    return this.backends.recommended();
  }

  @Get('fail/:method')
  fail(@Param('method') method: string) {
    return this.backends[method]();
  }

  @Get('caught')
  caught() {
    return this.backends.guarded().catch(() => 'fine');
  }

  @Get('filtered')
  @UseFilters(Reshape)
  filtered() {
    return this.backends.guarded();
  }

  @Get('item/:id')
  @Degrade(Unlisted)
  item(@Param('id') id: string) {
    throw id === 'missing' ? new NotFoundException() : new Error('down');
  }

  @Get('scoped')
  @Degrade(PerRequest)
  scoped() {
    throw new Error('down');
  }

  @Get('account')
  @Fallback({ stale: '1m' })
  account(@Headers('authorization') who: string) {
    if (!this.backends.up) throw new Error('down');
    return { who };
  }
}

const shop = { controllers: [Pages], providers: [Backends, PerRequest] };

describe.each(platforms)('degradation on %s', (platform) => {
  it('marks the response of an undecorated route, over its own Cache-Control', async () => {
    const { get, post } = await serve(platform, shop);
    const { headers } = await get('/home');
    expect(headers.get('x-degraded')).toBe('popular, zuletzt%2C gesehen%0D%0A%E2%82%AC');
    expect(headers.get('cache-control')).toBe('no-store');
    expect((await post('/form', { text: 'x'.repeat(90_000) })).headers.get('x-degraded')).toBe(
      'popular',
    );
    expect((await get('/account')).headers.has('x-degraded')).toBe(false);
  });

  it('answers our errors with a status and a code, and no internal name', async () => {
    const { app, get, resilience } = await serve(platform, shop);
    resilience.circuitBreaker('secret-name').trip();
    track(app.get(Backends).limited());
    const answers = [];
    for (const method of ['guarded', 'limited', 'slow']) {
      const response = await get(`/fail/${method}`);
      const text = await response.text();
      expect(text).not.toMatch(/secret-name|Backends/);
      answers.push([response.status, JSON.parse(text).code, response.headers.get('retry-after')]);
    }
    expect(answers).toEqual([
      [503, 'CIRCUIT_OPEN', '20'],
      [503, 'BULKHEAD_FULL', null],
      [504, 'TIMEOUT', null],
    ]);
  });

  it('sends Retry-After through a filter, and not when the error was caught', async () => {
    const { get, resilience } = await serve(platform, shop);
    resilience.circuitBreaker('secret-name').trip();
    const filtered = await get('/filtered');
    expect(await filtered.json()).toMatchObject({ caught: { code: 'CIRCUIT_OPEN' } });
    expect(filtered.headers.get('retry-after')).toBe('20');
    expect((await get('/caught')).headers.has('retry-after')).toBe(false);
  });

  it('gives a handler class its dependencies and the execution context', async () => {
    const { get } = await serve(platform, shop);
    expect(await (await get('/item/7')).json()).toEqual(['http', 'Pages', 'item', '7', true]);
    expect((await get('/item/missing')).status).toBe(404);
    for (const who of ['A', 'B']) {
      expect(await (await get('/scoped', { headers: { 'x-who': who } })).json()).toEqual({ who });
    }
  });

  it('keeps stale results apart by URL and caller', async () => {
    const { app, get } = await serve(platform, shop);
    const as = (authorization: string, path = '/account') =>
      get(path, { headers: { authorization } });
    await as('ann');
    app.get(Backends).up = false;
    expect(await (await as('ann')).json()).toEqual({ who: 'ann' });
    const others = [as('bob'), get('/account'), as('ann', '/account?page=2')];
    expect((await Promise.all(others)).map(({ status }) => status)).toEqual([500, 500, 500]);
  });
});

it('fails the boot for a handler class that cannot be built', async () => {
  @Controller()
  class Lonely {
    @Get()
    @Degrade(Unlisted)
    get() {}
  }
  await expect(boot({ controllers: [Lonely] })).rejects.toThrow(
    /@Degrade\(Unlisted\) in Lonely.*Backends/s,
  );
});
