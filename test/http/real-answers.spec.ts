import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:https';
import { Readable } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Inject, Post } from '@nestjs/common';
import axios from 'axios';
import { classify, Idempotent } from 'nestjs-ballast';
import { createFetch, getFetchToken, ResilientHttpModule } from 'nestjs-ballast/http';
import { protect } from '../support/protect.js';
import { platforms, serve } from '../support/app.js';
import { advance, deferred, failure, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describeWith } from '../support/requires.js';
import { findProgram } from '../support/servers/server-process.js';
import { endless, hang, ok, quick, server, status } from './server.js';

const json = (code: number, body: object) =>
  status(code, { 'content-type': 'application/json' }, JSON.stringify(body));

it.each([
  ['Stripe-Should-Retry: false', status(503, { 'stripe-should-retry': 'false' }), 1],
  ['Stripe-Should-Retry: true', status(400, { 'stripe-should-retry': 'true' }), 3],
  ['a 429 for lack of credit', json(429, { error: { code: 'insufficient_quota' } }), 1],
  ['another 429', json(429, { error: { code: 'rate_limit' } }), 3],
  ['a 403 with Retry-After', status(403, { 'retry-after': '0' }), 3],
  [
    'a 403 for a rate limit',
    json(403, { error: { errors: [{ reason: 'rateLimitExceeded' }] } }),
    3,
  ],
  ['another 403', json(403, {}), 1],
])('%s takes as many requests as it deserves', async (_name, reply, requests) => {
  const api = await server(reply);
  const response = await createFetch({ retry: quick })(api.url);
  expect([api.requests.length, (await response.text()).length > 0]).toEqual([requests, true]);
});

it('does not wait for the end of a 429', async () => {
  const api = await server((response, request) =>
    endless(429)(response.setHeader('content-type', 'application/json'), request),
  );
  expect((await createFetch({ retry: false })(api.url)).status).toBe(429);
});

it('a keyed POST whose retry meets its first attempt waits for the result', async () => {
  const gate = deferred();
  let runs = 0;
  @Controller()
  class Charges {
    @Post()
    @Idempotent()
    async charge() {
      await gate.promise;
      return `charge ${++runs}`;
    }
  }
  const app = await serve('express', { controllers: [Charges] });
  let requests = 0;
  app.app.getHttpServer().on('request', () => requests++);
  const send = createFetch({
    retry: { ...quick, attempts: 2 },
    timeout: '1s',
    circuitBreaker: { minimumCalls: 2 },
  });
  const response = send(app.url, { method: 'POST', headers: { 'idempotency-key': 'k' } });
  await until(() => requests === 3);
  gate.resolve();
  expect([await (await response).text(), runs]).toEqual(['charge 1', 1]);
});

it('callers who are told one time return spread out, and none early', async () => {
  const { start, events } = await protect({ retry: { attempts: 2 } });
  for (let caller = 0; caller < 50; caller++) {
    start(() => Promise.reject({ status: 429, headers: { 'retry-after': '2' } }));
  }
  await advance();
  const delays = events.map((event: any) => event.delayMs);
  expect([delays.length, delays.filter((ms) => ms < 2000 || ms > 2500)]).toEqual([50, []]);
  expect(Math.max(...delays) - Math.min(...delays)).toBeGreaterThan(250);
});

describe('an abort', () => {
  const stages = { retry: { attempts: 2, backoff: () => 0 }, circuitBreaker: { minimumCalls: 2 } };

  it("by a client's own controller is a timeout: retried and counted", async () => {
    const { send, runs, state } = await protect(stages);
    await send(() => AbortSignal.abort().throwIfAborted());
    expect([runs(), state()]).toEqual([2, 'open']);
  });

  it('by a signal that the caller passed as a plain argument is neither', async () => {
    const { send, runs, state } = await protect(stages);
    const signal = AbortSignal.abort();
    await send(() => signal.throwIfAborted(), 2, { signal } as never);
    expect([runs(), state()]).toEqual([2, 'closed']);
  });
});

describeWith(
  findProgram('openssl'),
  'OpenSSL',
  'apt-get install openssl',
)('a certificate', () => {
  it('that is not trusted is a bug, and is not retried', async () => {
    const args =
      'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout - -subj /CN=test';
    const pem = execFileSync('openssl', args.split(' '), { stdio: 'pipe' });
    const https = createServer({ key: pem, cert: pem }).listen(0, '127.0.0.1');
    const connected = jest.fn();
    await once(https.on('connection', connected), 'listening');
    afterTest(() => https.close());
    const error = await failure(
      createFetch({ retry: quick })(`https://127.0.0.1:${(https.address() as any).port}`),
    );
    expect([classify(error), connected.mock.calls.length]).toEqual(['bug', 1]);
  });
});

it('reads options that are inherited or getters', async () => {
  class Options {
    get method() {
      return 'POST';
    }
    get body() {
      return 'data';
    }
  }
  const api = await server(ok);
  await createFetch()(api.url, Object.create(new Options()));
  expect([api.requests[0].method, String(api.requests[0].body)]).toEqual(['POST', 'data']);
});

it('cancels the stream of an upload that is never sent', async () => {
  const { url } = await server(ok);
  const cancel = jest.fn(() => undefined);
  const file = Readable.from(['data']);
  for (const body of [new ReadableStream({ cancel }), file]) {
    await failure(
      createFetch()(url, {
        method: 'PUT',
        body,
        duplex: 'half',
        signal: AbortSignal.abort(),
      } as never),
    );
  }
  await until(() => cancel.mock.calls.length > 0);
  expect(file.destroyed).toBe(true);
});

it.each(platforms)(
  'our errors inside axios reach the client of %s as they are',
  async (platform) => {
    const api = await server(hang);
    @Controller()
    class Stock {
      constructor(@Inject(getFetchToken('stock')) private readonly fetch) {}

      @Get()
      get() {
        return axios.get(api.url, { adapter: 'fetch', env: { fetch: this.fetch } });
      }
    }
    const client = {
      name: 'stock',
      timeout: 200,
      retry: false,
      circuitBreaker: { minimumCalls: 1 },
    };
    const app = await serve(platform, {
      imports: [ResilientHttpModule.register(client)],
      controllers: [Stock],
    });
    const timedOut = await app.get('/');
    app.resilience.circuitBreaker('stock', api.url).trip();
    const refused = await app.get('/');
    expect([timedOut.status, (await timedOut.json()).code]).toEqual([504, 'TIMEOUT']);
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([503, '30']);
  },
);
