import { expect, it } from '@jest/globals';
import { Controller, Get, Req } from '@nestjs/common';
import { Fallback, Retry, Timeout } from 'nestjs-ballast';
import { bootService, serve } from '../support/app.js';
import { deferred, failure, never, until } from '../support/async.js';

/** `deref` keeps its object alive until the next turn, so the collection comes first. */
const isCollected = (reference: WeakRef<object>) => () => (globalThis.gc!(), !reference.deref());

it('a stale fallback keeps no call whose earlier attempt never ends', async () => {
  let attempts = 0;
  class Catalog {
    @Fallback({ stale: '1h', key: () => 1 })
    @Retry({ backoff: { delay: 0 } })
    @Timeout(20)
    async read(_argument: object) {
      return ++attempts === 1 ? never() : 'ok';
    }
  }
  const { service } = await bootService(Catalog);
  const argument = new WeakRef({});
  expect(await service.read(argument.deref()!)).toBe('ok');
  await until(isCollected(argument));
});

it('a long timeout keeps no request whose client has left and whose handler has ended', async () => {
  const work = deferred();
  let marker: WeakRef<object> | undefined;
  @Controller()
  class Routes {
    @Get()
    @Timeout('10m')
    async slow(@Req() request) {
      marker = new WeakRef((request.marker = {}));
      await work.promise;
    }
  }
  const { get, resilience } = await serve('express', { controllers: [Routes] });
  const client = new AbortController();
  const response = failure(get('/', { signal: client.signal }));
  await until(() => marker);
  client.abort();
  expect((await response).name).toBe('AbortError');
  await until(() => resilience.snapshot().methods[0].calls.cancelled);
  work.resolve();
  await until(isCollected(marker!));
});
