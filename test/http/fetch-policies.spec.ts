import { describe, expect, it } from '@jest/globals';
import { compose, Retry, Timeout, TimeoutPolicy } from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { failure, track, until } from '../support/async.js';
import { endless, hang, ok, quick, reset, server, status, stopped } from './server.js';

describe('retry', () => {
  it.each([408, 429, 500, 502, 503, 504])('resolves with the last %i, readable', async (code) => {
    const api = await server(status(code), status(code), status(code, {}, 'last'));
    const response = await createFetch({ retry: quick })(api.url);
    expect([response.status, await response.text()]).toEqual([code, 'last']);
    expect(api.requests).toHaveLength(3);
  });

  it.each([304, 400, 401, 404, 409, 501, 999])('leaves a %i alone', async (code) => {
    const api = await server(status(code), ok);
    expect((await createFetch({ retry: quick })(api.url)).status).toBe(code);
    expect(api.requests).toHaveLength(1);
  });

  it('recovers from a lost connection', async () => {
    const api = await server(reset, ok);
    expect(await (await createFetch({ retry: quick })(api.url)).text()).toBe('ok');
  });

  it("rejects with fetch's own error when nothing listens", async () => {
    const error = await failure(createFetch({ retry: quick })((await stopped()).url));
    expect([error.name, error.cause.code]).toEqual(['TypeError', 'ECONNREFUSED']);
  });

  it.each([
    ['POST', undefined, 1],
    ['PATCH', undefined, 1],
    ['LOCK', undefined, 1],
    ['POST', '', 1],
    ['POST', 'k', 3],
    ['PATCH', 'k', 3],
    ['put', undefined, 3],
    ['DELETE', undefined, 3],
  ])('sends a %s with key %p %i times', async (method, key, times) => {
    const api = await server(status(503));
    const headers = new Headers(key === undefined ? {} : { 'Idempotency-Key': key });
    await createFetch({ retry: quick })(api.url, { method, headers, body: 'x' });
    expect(api.requests.map((it) => it.headers['idempotency-key'])).toEqual(Array(times).fill(key));
  });

  it('repeats a POST without a key for no predicate, only for `idempotent`', async () => {
    const api = await server(status(503), status(202), status(503));
    const eager = createFetch({
      retry: { ...quick, retryIf: () => true, retryOnResult: () => true },
    });
    await eager(api.url, { method: 'POST' });
    await eager(api.url, { method: 'POST' });
    expect(api.requests).toHaveLength(2);
    await createFetch({ retry: { ...quick, idempotent: true } })(api.url, { method: 'POST' });
    expect(api.requests).toHaveLength(5);
  });

  it('shows predicates the response', async () => {
    const api = await server(status(409, { 'x-busy': '1' }), status(202), ok);
    const retryIf = (error) => error.status === 409 && error.response.headers.has('x-busy');
    const retryOnResult = (response: Response) => response.status === 202;
    const fetch = createFetch({ retry: { ...quick, retryIf, retryOnResult } });
    expect(await (await fetch(api.url)).text()).toBe('ok');
  });

  it.each([
    ['0', 0, 200],
    ['0', '1h', 429],
    ['3600', 0, 429],
  ])('waits for the longer of Retry-After %s and a backoff of %s', async (after, delay, code) => {
    const api = await server(status(429, { 'retry-after': after }), ok);
    const backoff = { delay, maxDelay: '1h', jitter: 'none' } as const;
    expect((await createFetch({ retry: { backoff } })(api.url)).status).toBe(code);
  });

  it.each([{ 'retry-after': '3600' }, { 'x-should-retry': 'false' }])(
    'resolves at once on %j',
    async (headers) => {
      const api = await server(status(503, headers as never), ok);
      const response = await createFetch({ retry: quick })(api.url);
      expect([await response.text(), api.requests.length]).toEqual(['status 503', 1]);
    },
  );

  it('frees each discarded body before the next attempt is answered', async () => {
    const api = await server(endless(503), endless(503), hang);
    const call = createFetch({ retry: quick })(api.url);
    await until(() => api.requests.length === 3 && api.requests[0]!.cut && api.requests[1]!.cut);
    api.requests[2]!.response.end('ok');
    expect(await (await call).text()).toBe('ok');
  });

  it('keeps using its connections when the discarded bodies are small', async () => {
    const api = await server(status(503));
    const retry = { attempts: 20, backoff: { delay: 2, factor: 1, jitter: 'none' } } as const;
    await createFetch({ retry, circuitBreaker: false })(api.url);
    expect(api.requests).toHaveLength(20);
    expect(api.seen.connections).toBeLessThan(5);
  });

  it('frees the body when the caller aborts during a backoff', async () => {
    const api = await server(endless(503));
    const caller = new AbortController();
    const backoff = () => (setImmediate(() => caller.abort('enough')), '20s');
    const call = createFetch({ retry: { backoff } })(api.url, { signal: caller.signal });
    expect(await failure(call)).toBe('enough');
    await until(() => api.requests[0]!.cut);
  });
});

describe('below a method that retries too', () => {
  const fetch = createFetch({ retry: quick, circuitBreaker: false });
  class Orders {
    @Retry(quick)
    async read(url: string, error: Error) {
      if (!(await fetch(url)).ok) throw error;
    }
  }

  it('does not multiply attempts when the method throws for the response', async () => {
    const api = await server(status(503));
    await failure(new Orders().read(api.url, new Error('orders are down')));
    expect(api.requests).toHaveLength(3);
  });

  it('still lets the method retry a failure of another kind', async () => {
    const api = await server(status(503));
    await failure(new Orders().read(api.url, Object.assign(new Error(), { code: '40P01' })));
    expect(api.requests).toHaveLength(9);
  });
});

describe('breaker', () => {
  const circuitBreaker = { minimumCalls: 2 };

  it('counts error responses, for each origin', async () => {
    const [dead, alive] = [await server(status(500)), await server(ok)];
    const fetch = createFetch({ retry: false, circuitBreaker });
    await fetch(`${dead.url}/a`);
    await fetch(`${dead.url}/b`, { method: 'POST' });
    expect((await failure(fetch(dead.url))).code).toBe('CIRCUIT_OPEN');
    expect((await fetch(alive.url)).status).toBe(200);
    expect(dead.requests).toHaveLength(2);
  });

  it.each([401, 404])('stays closed on %i', async (code) => {
    const api = await server(status(code));
    const fetch = createFetch({ circuitBreaker });
    for (let call = 0; call < 4; call++) expect((await fetch(api.url)).status).toBe(code);
  });

  it('ends the retries with a response that can still be read', async () => {
    const api = await server(status(503), status(503, {}, 'second'));
    const response = await createFetch({ retry: quick, circuitBreaker })(api.url);
    expect([await response.text(), api.requests.length]).toEqual(['second', 2]);
  });
});

describe('timeouts', () => {
  it('cuts an attempt that hangs, and tries again', async () => {
    const api = await server(hang, ok);
    const fetch = createFetch({ timeout: 300, retry: { ...quick, attempts: 9 } });
    expect((await fetch(api.url)).status).toBe(200);
    await until(() => api.requests[0]!.cut);
  });

  it('rejects at the total', async () => {
    const api = await server(hang);
    const error = await failure(createFetch({ timeout: { total: 50 } })(api.url));
    expect(error).toMatchObject({ code: 'TIMEOUT', timeoutMs: 50 });
  });

  it('sends the time left, and only ever shortens what the caller wrote', async () => {
    const api = await server(ok);
    const fetch = createFetch();
    const given = (ms: string) => ({ headers: { 'X-Request-Timeout-Ms': ms } });
    await fetch(api.url);
    await compose(new TimeoutPolicy('5s')).execute(() => fetch(api.url));
    for (const ms of ['70', '99999', 'soon']) await fetch(api.url, given(ms));
    await createFetch({ timeout: false })(api.url);
    const seconds = api.requests.map(({ headers }) => headers['x-request-timeout-ms']);
    expect(seconds.map((ms) => Math.ceil(Number(ms) / 5000) * 5)).toEqual([10, 5, 5, 10, 10, NaN]);
    expect(seconds[2]).toBe('70');
  });

  it("cuts a body that is still being read at the enclosing method's timeout", async () => {
    const api = await server(endless());
    let read;
    class Reports {
      @Timeout('1s')
      async load() {
        read = track((await createFetch()(api.url)).text());
        await until(() => read.state !== 'pending');
      }
    }
    expect((await failure(new Reports().load())).code).toBe('TIMEOUT');
    await until(() => api.requests[0]!.cut && read.state === 'rejected');
  });
});

describe('hedge', () => {
  it('takes the first answer, with its body, and frees the loser', async () => {
    const api = await server(hang, endless());
    const response = await createFetch({ hedge: { delay: 20 } })(api.url);
    await until(() => api.requests[0]!.cut);
    api.requests[1]!.response.end(' second');
    expect(await response.text()).toBe('first second');
  });

  it('frees the body of an attempt that failed while another ran', async () => {
    const api = await server(hang, endless(503));
    let failed = false;
    const circuitBreaker = { recordIf: () => (failed = true) };
    const call = createFetch({ hedge: { delay: 20 }, retry: false, circuitBreaker })(api.url);
    await until(() => failed);
    api.requests[0]!.response.writeHead(500).end('slow failure');
    expect(await (await call).text()).toBe('slow failure');
    await until(() => api.requests[1]!.cut);
  });

  it('never doubles a POST, even with a key', async () => {
    const api = await server((response) => setTimeout(() => response.end(), 60));
    const headers = { 'idempotency-key': 'k' };
    await createFetch({ hedge: { delay: 1 } })(api.url, { method: 'POST', headers });
    expect(api.requests).toHaveLength(1);
  });
});

describe('rate limit', () => {
  it('is outermost, so it counts calls and not attempts', async () => {
    const api = await server(status(503), status(503), ok);
    const fetch = createFetch({ retry: quick, outboundRateLimit: { limit: 1, interval: '1h' } });
    expect((await fetch(api.url)).status).toBe(200);
    expect((await failure(fetch(api.url))).code).toBe('RATE_LIMITED');
    expect(api.requests).toHaveLength(3);
  });
});
