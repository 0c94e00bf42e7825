import { PassThrough, Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from '@jest/globals';
import { Controller, Put, Req } from '@nestjs/common';
import { currentCall, Fallback, Hedge, Retry, Timeout } from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { ok, reset, server, status, stopped } from '../http/server.js';
import { bootService, platforms, serve } from '../support/app.js';
import { delay, failure } from '../support/async.js';
import { logged } from '../support/logs.js';

const twice = { attempts: 2, backoff: () => 0 };
const outage = Object.assign(new Error('down'), { status: 503 });

class Uploads {
  runs = 0;

  @Retry({ ...twice, retryIf: () => true })
  async upload(body, read: (body) => unknown) {
    this.runs++;
    const content = await read(body);
    if (currentCall().attempt === 1) throw outage;
    return content;
  }

  @Retry(twice)
  @Timeout(20)
  async slow(body) {
    this.runs++;
    await delay(60);
    return text(body);
  }

  @Hedge(5)
  async hedged(body) {
    this.runs++;
    await delay(30);
    return text(body);
  }

  @Fallback((_error, body) => text(body))
  @Fallback(() => 'pending')
  async replaced(body) {
    await text(body);
    throw outage;
  }
}

describe('a stream among the arguments', () => {
  it.each<[string, () => unknown, (body) => unknown]>([
    ['a Readable', () => Readable.from(['data']), text],
    ['a PassThrough', () => new PassThrough().end('data'), text],
    ['a web stream', () => new Blob(['data']).stream(), text],
    [
      'a Request',
      () => new Request('http://127.0.0.1', { method: 'PUT', body: 'data' }),
      (it) => it.text(),
    ],
    [
      'a generator',
      async function* () {
        yield 'data';
      },
      text,
    ],
    [
      'a field',
      () => ({ files: [{ body: Readable.from(['data']) }] }),
      (it) => text(it.files[0].body),
    ],
    [
      'a sink',
      () => new Writable({ write: (_chunk, _as, done) => done() }),
      (it) => it.write('da'),
    ],
  ])('is not used twice: %s', async (_name, make, read) => {
    const uploads = new Uploads();
    expect([await failure(uploads.upload(make(), read)), uploads.runs]).toEqual([outage, 1]);
  });

  it('is retried while nothing has read it', async () => {
    const read = (body) => currentCall().attempt === 2 && text(body);
    expect(await new Uploads().upload(Readable.from(['data']), read)).toBe('data');
  });

  it('is left to an attempt that is still running', async () => {
    const uploads = new Uploads();
    expect((await failure(uploads.slow(Readable.from(['data'])))).code).toBe('TIMEOUT');
    expect([await uploads.hedged(Readable.from(['data'])), uploads.runs]).toEqual(['data', 2]);
  });

  it('is not given to a fallback once it is used', async () => {
    expect(await new Uploads().replaced(Readable.from(['data']))).toBe('pending');
  });

  it.each(platforms)('is not a request that %s has parsed', async (platform) => {
    @Controller()
    class Routes {
      @Put()
      @Retry(twice)
      put(@Req() request) {
        if (currentCall().attempt === 1) throw outage;
        return request.body;
      }
    }
    const app = await serve(platform, { controllers: [Routes] });
    const headers = { 'content-type': 'application/json' };
    expect(await (await app.get('/', { method: 'PUT', headers, body: '[1]' })).text()).toBe('[1]');
  });
});

describe('a method that has sent a POST', () => {
  async function runs(url: string, init: RequestInit, retry = {}, client = {}) {
    const send = createFetch({ retry: 1, ...client });
    let count = 0;
    class Orders {
      @Retry({ ...twice, ...retry })
      async place() {
        count++;
        await send(url, { method: 'POST', ...init });
        throw outage;
      }
    }
    await failure((await bootService(Orders)).service.place());
    return count;
  }

  it.each([
    ['succeeded', ok],
    ['lost its answer', reset],
    ['got a 504', status(504)],
  ])('is not retried if that had no key and %s', async (_name, reply) => {
    expect(await runs((await server(reply)).url, {})).toBe(1);
    expect(logged(/without an Idempotency-Key/)).toHaveLength(1);
  });

  it('is retried if the POST did nothing, had a key or is declared safe', async () => {
    const { url } = await server(ok);
    const counts = [
      await runs((await stopped()).url, {}),
      await runs((await server(status(503))).url, {}),
      await runs(url, { headers: { 'idempotency-key': 'k' } }),
      await runs(url, {}, { idempotent: true }),
      await runs(url, {}, {}, { retry: { idempotent: true } }),
    ];
    expect(counts).toEqual([2, 2, 2, 2, 2]);
  });
});
