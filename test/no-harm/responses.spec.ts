import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Res, ServiceUnavailableException } from '@nestjs/common';
import { currentCall, Degrade, Fallback, Hedge, Retry, Timeout } from 'nestjs-ballast';
import { type Platform, platforms, serve } from '../support/app.js';
import { deferred, failure, never } from '../support/async.js';
import { logged } from '../support/logs.js';

const twice = { attempts: 2, backoff: () => 0 };
const raw = (response) => response.raw ?? response;
const down = () => Promise.reject(new ServiceUnavailableException());

async function route(
  platform: Platform,
  decorators: MethodDecorator[],
  handler: (response) => unknown,
) {
  @Controller()
  class Routes {
    @Get()
    handle(@Res() response) {
      return handler(response);
    }
  }
  const { prototype } = Routes;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'handle');
  Object.defineProperty(
    prototype,
    'handle',
    Reflect.decorate(decorators, prototype, 'handle', plain),
  );
  return serve(platform, { controllers: [Routes] });
}

const summary = async (response: Response) => [response.status, await response.text()];

describe.each(platforms)('a route with @Res() on %s', (platform) => {
  it.each([
    ['its timeout', [Timeout(30)], {}, never, 504],
    ["its client's deadline", [Timeout('20s')], { 'x-request-timeout-ms': '200' }, never, 504],
    ['a fallback', [Fallback({ value: 'spare' }), Timeout(30)], {}, never, 200],
    ['an error', [Timeout('20s')], {}, down, 503],
  ])('may write late after %s has answered', async (_name, decorators, headers, end, status) => {
    let late;
    const app = await route(platform, decorators, (response) => ((late = response), end()));
    const response = await app.get('/', { headers });
    await response.text();
    expect(response.status).toBe(status);
    late.status(200).send({ late: true });
    raw(late).setHeader('x-late', '1').writeHead(200).write('late');
    await new Promise((resolve) => raw(late).end('late', resolve));
  });

  it.each([
    ['a value', Fallback({ value: { spare: true } }), [200, '{"spare":true}']],
    ['no value', Fallback({ value: undefined }), [200, '']],
    ['a function', Fallback(() => 'spare'), [200, 'spare']],
    ['@Degrade', Degrade(() => 'spare'), [200, 'spare']],
    ['a function that sends', Fallback((_error, it) => it.status(202).send('own')), [202, 'own']],
    [
      'a function that sends later',
      Fallback((_error, it) => void setTimeout(() => it.send('own'), 5)),
      [200, 'own'],
    ],
  ])('is answered by a fallback with %s', async (_name, fallback, expected) => {
    const response = await (await route(platform, [fallback], down)).get('/');
    expect(await summary(response)).toEqual(expected);
  });

  it('is neither retried nor replaced once it has written', async () => {
    const received = deferred();
    const app = await route(platform, [Fallback({ value: 'spare' }), Retry(twice)], (response) => {
      raw(response).write('rows;');
      return received.promise.then(down);
    });
    let body = '';
    const sink = new WritableStream({
      write(chunk) {
        body += Buffer.from(chunk).toString();
        received.resolve();
      },
    });
    // Whether Nest then ends or breaks the response depends on its version.
    await Promise.allSettled([(await app.get('/')).body!.pipeTo(sink)]);
    expect(body).toBe('rows;');
    expect(app.events).toMatchObject([
      { type: 'retry-withheld', reason: 'response-begun' },
      { type: 'fallback-withheld', reason: 'response-begun' },
    ]);
    expect(logged(/part of its response/)).toHaveLength(1);
  });

  it('breaks the connection when a timeout cuts it half way', async () => {
    const app = await route(
      platform,
      [Timeout(50)],
      (response) => (raw(response).write('ro'), never()),
    );
    expect((await failure(app.get('/').then((it) => it.text()))).name).toBe('TypeError');
  });

  it("keeps a cut attempt's writes out of the next one's answer", async () => {
    const [secondBegan, firstWrote] = [deferred(), deferred()];
    const app = await route(platform, [Retry(twice), Timeout(200)], async (response) => {
      if (currentCall().attempt === 1) {
        await secondBegan.promise;
        raw(response).write('stale;');
        response.status(500).send('stale');
        return firstWrote.resolve();
      }
      secondBegan.resolve();
      await firstWrote.promise;
      response.send('fresh');
    });
    expect(await summary(await app.get('/'))).toEqual([200, 'fresh']);
  });

  it.each([
    [Fallback({ stale: '1m' }), /returns no result to keep/],
    [Hedge(10), /two attempts would write to one response/],
  ])('fails boot with a stale fallback or a hedge', async (decorator, message) => {
    await expect(route(platform, [decorator], down)).rejects.toThrow(message);
  });
});
