import { describe, expect, it } from '@jest/globals';
import {
  All,
  BadGatewayException,
  Controller,
  Get,
  HttpException,
  Inject,
  Query,
  Res,
} from '@nestjs/common';
import axios from 'axios';
import fc from 'fast-check';
import { CircuitBreaker, currentCall, Retry, Timeout } from 'nestjs-ballast';
import { createFetch, getFetchToken, ResilientHttpModule } from 'nestjs-ballast/http';
import { parseTimeoutHeader } from '../../lib/nest/transports/http/watch-client.js';
import { type Platform, platforms, serve } from '../support/app.js';
import { deferred, delay, failure, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { endless, hang, ok, quick, server, status } from './server.js';

const within = (ms: number | string) => ({ headers: { 'X-Request-Timeout-Ms': String(ms) } });

/** A route that runs until the test lets it go. */
async function slowService(platform: Platform) {
  const calls: { signal: AbortSignal; remainingMs: number; closed: boolean }[] = [];
  const gate = deferred();
  @Controller()
  class Slow {
    @All('work')
    @CircuitBreaker({ name: 'work', minimumCalls: 1 })
    @Timeout('20s')
    async work(@Res({ passthrough: true }) reply) {
      const { signal, remainingMs } = currentCall();
      const call = { signal, remainingMs, closed: false };
      calls.push(call);
      (reply.raw ?? reply).on('close', () => (call.closed = true));
      await gate.promise;
      return 'done';
    }

    @Get('stream')
    @Timeout('20s')
    async stream(@Res() reply) {
      const response = reply.raw ?? reply;
      response.writeHead(200).write('first');
      await until(() => currentCall().remainingMs > 5000 || currentCall().signal.aborted);
      response.end(currentCall().signal.aborted ? ' cut' : ' last');
    }
  }
  return { ...(await serve(platform, { controllers: [Slow] })), calls, release: gate.resolve };
}

/** Calls `next` through a registered client, and throws its own exception for a bad response. */
async function relay(platform: Platform, next: string, stages = {}) {
  @Controller()
  class Relay {
    constructor(@Inject(getFetchToken('next')) private readonly fetch: typeof globalThis.fetch) {}

    @All()
    async relay(@Query('status') own?: string) {
      const response = await this.fetch('/');
      if (response.ok) return response.text();
      throw own ? new HttpException('mine', Number(own)) : new BadGatewayException();
    }
  }
  const client = { name: 'next', baseUrl: next, retry: quick, ...stages };
  const metadata = { imports: [ResilientHttpModule.register(client)], controllers: [Relay] };
  return serve(platform, metadata, { cancelOn: { disconnect: true, deadline: true } });
}

async function retryingService(platform: Platform, call: () => Promise<unknown>) {
  @Controller()
  class Retrying {
    @Get()
    @Retry(quick)
    @Timeout('20s')
    async get() {
      return call();
    }
  }
  return serve(platform, { controllers: [Retrying] });
}

async function chain(end: string, service: (next: string) => Promise<{ url: string }>) {
  let url = end;
  for (let hop = 0; hop < 3; hop++) ({ url } = await service(url));
  return url;
}

describe.each(platforms)('on %s', (platform) => {
  describe('a disconnect', () => {
    it.each([
      ['GET', true],
      ['HEAD', true],
      ['POST', false],
      ['PUT', false],
      ['PATCH', false],
      ['DELETE', false],
    ])('during a %s cancels it: %p', async (method, cancels) => {
      const app = await slowService(platform);
      const client = new AbortController();
      const request = failure(app.get('/work', { method, signal: client.signal }));
      await until(() => app.calls.length);
      client.abort();
      await request;
      await until(() => app.calls[0]!.closed);
      expect(app.calls[0]!.signal.aborted).toBe(cancels);
      app.release();
      const outcome = cancels ? 'cancelled' : 'success';
      await until(() => app.resilience.snapshot().methods.some(({ calls }) => calls[outcome]));
      expect(app.resilience.circuitBreaker('work').state).toBe('closed');
      expect(logged(/^error/)).toEqual([]);
    });

    it('is not mistaken for the end of a response', async () => {
      const app = await slowService(platform);
      app.release();
      await (await app.get('/work', within(10_000))).text();
      await until(() => app.calls[0]!.closed);
      expect(app.calls[0]!.signal.aborted).toBe(false);
    });
  });

  describe.each(['X-Request-Timeout-Ms', 'x-envoy-expected-rq-timeout-ms'])('%s', (header) => {
    it('ends a read in TIMEOUT, and blames no dependency', async () => {
      const app = await slowService(platform);
      const response = await app.get('/work', { headers: { [header]: '100' } });
      expect([response.status, (await response.json()).code]).toEqual([504, 'TIMEOUT']);
      expect(app.calls.filter(({ signal }) => !signal.aborted)).toEqual([]);
      expect(app.resilience.circuitBreaker('work').state).toBe('closed');
    });

    it('never cuts a write', async () => {
      const app = await slowService(platform);
      const response = app.post('/work', {}, { [header]: '1' });
      await until(() => app.calls.length);
      await delay(20);
      app.release();
      expect(await (await response).text()).toBe('done');
      expect(app.calls[0]!.remainingMs).toBeGreaterThan(10_000);
    });

    it('extends nothing, and is ignored when unusable', async () => {
      const app = await slowService(platform);
      app.release();
      for (const value of ['99999', '0', '-5', 'soon', '', '1e1', '0x10', '9'.repeat(30)]) {
        expect((await app.get('/work', { headers: { [header]: value } })).status).toBe(200);
      }
      const left = app.calls.map(({ remainingMs }) => Math.ceil(remainingMs / 10_000));
      expect(left).toEqual(Array(8).fill(2));
    });
  });

  it('takes the shorter of two deadlines', async () => {
    const app = await slowService(platform);
    app.release();
    const headers = { 'x-request-timeout-ms': '15000', 'x-envoy-expected-rq-timeout-ms': '5000' };
    await app.get('/work', { headers });
    expect(app.calls[0]!.remainingMs).toBeLessThanOrEqual(5000);
  });

  it('lets a response that has begun stream on past the deadline', async () => {
    const app = await slowService(platform);
    expect(await (await app.get('/stream', within(1000))).text()).toBe('first last');
  });

  describe('X-Should-Retry: false', () => {
    it.each([
      ['a retry gave up', status(503), {}, 502, 'false'],
      ['the answer is permanent', status(503), {}, 404, null],
      ['nothing was retried', status(503), { retry: false }, 502, null],
      [
        'the downstream said so',
        status(503, { 'x-should-retry': 'false' }),
        { retry: false },
        502,
        'false',
      ],
      ['it said so of an answer', status(404, { 'x-should-retry': 'false' }), {}, 502, null],
    ])('when %s', async (_name, reply, stages, own, expected) => {
      const app = await relay(platform, (await server(reply)).url, stages);
      const response = await app.get(`/?status=${own}`);
      expect([response.status, response.headers.get('x-should-retry')]).toEqual([own, expected]);
    });

    it('is absent after a retry that worked', async () => {
      const app = await relay(platform, (await server(status(503), ok)).url);
      const response = await app.get('/');
      expect([response.status, response.headers.has('x-should-retry')]).toEqual([200, false]);
    });
  });

  describe('three services in a row', () => {
    const services = {
      'a resilient fetch': (next: string) => relay(platform, next),
      '@Retry over axios': (next: string) => retryingService(platform, () => axios.get(next)),
      '@Retry over a resilient fetch': (next: string) => {
        const fetch = createFetch({ retry: quick });
        return retryingService(platform, async () => {
          if (!(await fetch(next)).ok) throw new BadGatewayException();
        });
      },
    };

    it.each(Object.entries(services))(
      'reach a dead fourth 3 times with %s',
      async (_n, service) => {
        const dead = await server(status(503));
        const response = await fetch(await chain(dead.url, service));
        expect(response.headers.get('x-should-retry')).toBe('false');
        expect(dead.requests).toHaveLength(3);
      },
    );

    it.each([
      ['an answer', hang],
      ['the rest of a body', endless()],
    ])("stop waiting for %s at the first caller's deadline", async (_name, reply) => {
      const slow = await server(reply);
      const timeout = { attempt: '1h', total: '1h' };
      const url = await chain(slow.url, (next) => relay(platform, next, { timeout }));
      expect((await fetch(url, within(2000))).status).toBe(504);
      await until(() => slow.requests[0]!.cut);
      expect(slow.requests).toHaveLength(1);
      expect(Number(slow.requests[0]!.headers['x-request-timeout-ms'])).toBeLessThanOrEqual(2000);
    });

    it('stop when the first caller leaves', async () => {
      const slow = await server(hang);
      const timeout = { attempt: '1h', total: '1h' };
      const url = await chain(slow.url, (next) => relay(platform, next, { timeout }));
      const client = new AbortController();
      const request = failure(fetch(url, { signal: client.signal }));
      await until(() => slow.requests.length);
      client.abort();
      await request;
      await until(() => slow.requests[0]!.cut);
      expect(slow.requests).toHaveLength(1);
    });
  });

  it.each([
    ["a client's short deadline", within(900), {}, 'closed'],
    ["a client's ample deadline", within(9000), {}, 'open'],
    ['no deadline of a client', {}, { timeout: 900 }, 'open'],
  ])('a downstream 504 under %s leaves the breaker', async (_name, init, stages, state) => {
    const api = await server(status(504));
    const app = await relay(platform, api.url, { ...stages, circuitBreaker: { minimumCalls: 1 } });
    await app.get('/', init);
    expect(app.resilience.circuitBreaker('next', api.url).state).toBe(state);
  });
});

describe('a deadline header', () => {
  it('is any positive number that a timer can hold', () => {
    const property = fc.property(fc.integer({ min: 1, max: 2 ** 31 - 1 }), (ms) =>
      [`${ms}`, ` ${ms} `, `00${ms}.0`].every((text) => parseTimeoutHeader(text) === ms),
    );
    fc.assert(property, { seed: 1 });
  });

  it('is otherwise no deadline, and never one that a timer would misread', () => {
    const numberLike = fc.string({ unit: fc.constantFrom(...'0123456789.-+e, x') });
    const property = fc.property(fc.oneof(numberLike, fc.anything()), (value) => {
      const ms = parseTimeoutHeader(value);
      return ms === Infinity || (ms > 0 && ms < 2 ** 31 && ms === Number(value));
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});
