import { Readable } from 'node:stream';
import { expect, it, jest } from '@jest/globals';
import { Controller, Get, Headers, NotFoundException, StreamableFile } from '@nestjs/common';
import { Fallback, Idempotent, Signal } from 'nestjs-ballast';
import { bootService, platforms, serve } from '../support/app.js';
import { advance, failure, never } from '../support/async.js';
import { down, rejecting } from '../support/protect.js';

class Catalog {
  @Fallback({ stale: '1m', key: (_work, id) => id })
  async read(work: () => unknown, _id: unknown, @Signal() _signal?: AbortSignal) {
    return work();
  }

  @Fallback({ stale: '1m', key: () => 1 }, { handleIf: () => true })
  async forgiving(work: () => unknown) {
    return work();
  }

  @Fallback({ stale: '1m', key: () => 1 }, { handleIf: ({ message }) => message === 'down' })
  async choosy(work: () => unknown) {
    return work();
  }

  @Fallback({ stale: '1m', key: () => 1 })
  @Idempotent({ key: (_work, key) => key })
  async once(work: () => unknown, _key: string) {
    return work();
  }
}

it.each([
  ['a stream', () => Readable.from(['a'])],
  ['a file', () => new StreamableFile(Buffer.from('a'))],
  ['a fetch response', () => new Response('a')],
])('does not keep %s, which can be read only once', async (_, result) => {
  const { service } = await bootService(Catalog);
  await service.read(result, 1);
  expect((await failure(service.read(down, 1))).message).toBe('down');
});

it('keeps nothing under a key of null', async () => {
  const { service } = await bootService(Catalog);
  await service.read(() => 'private', null);
  expect((await failure(service.read(down, null))).message).toBe('down');
});

it('keeps its copy through a failure that it was told not to answer', async () => {
  const { service } = await bootService(Catalog);
  await service.choosy(() => 'copy');
  await failure(service.choosy(rejecting(new Error('other'))));
  expect(await service.choosy(down)).toBe('copy');
});

it('keeps its copy when a caller leaves, whatever the reason', async () => {
  const { service } = await bootService(Catalog);
  await service.read(() => 'copy', 1);
  const caller = new AbortController();
  const left = failure(service.read(never, 1, caller.signal));
  caller.abort(new NotFoundException());
  await left;
  expect(await service.read(down, 1)).toBe('copy');
});

it("answers a 404 if told to, but never the dependency's 403", async () => {
  const { service } = await bootService(Catalog);
  await service.forgiving(() => 'copy');
  expect(await service.forgiving(rejecting(new NotFoundException()))).toBe('copy');
  await failure(service.forgiving(rejecting({ response: { status: 403 } })));
  expect((await failure(service.forgiving(down))).message).toBe('down');
});

it('does not take a replay for a fresh result', async () => {
  const { service } = await bootService(Catalog);
  jest.useFakeTimers();
  await service.once(() => 'copy', 'a');
  await advance(50_000);
  expect(await service.once(down, 'a')).toBe('copy');
  await advance(20_000);
  expect((await failure(service.once(down, 'b'))).message).toBe('down');
});

it.each(platforms)("keeps a route's copy for each scope, on %s", async (platform) => {
  let isDown = false;
  @Controller()
  class Account {
    @Get()
    @Fallback({ stale: '1m' })
    async balance(@Headers('x-tenant') tenant: string) {
      return isDown ? down() : `balance of ${tenant}`;
    }
  }
  const scope = (request) => request.headers['x-tenant'];
  const { get } = await serve(platform, { controllers: [Account] }, { scope });
  const ask = (tenant: string, authorization: string) =>
    get('/', { headers: { 'x-tenant': tenant, authorization } });
  await (await ask('a', 'first token')).text();
  isDown = true;
  expect(await (await ask('a', 'second token')).text()).toBe('balance of a');
  expect((await ask('b', 'first token')).status).toBe(500);
});
