import { createHash } from 'node:crypto';
import { getEventListeners } from 'node:events';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { describe, expect, it, jest } from '@jest/globals';
import { createFetch } from 'nestjs-ballast/http';
import { delay, failure, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { endless, hang, ok, quick, redirect, server, status } from './server.js';

const resilient = createFetch({ retry: { ...quick, budget: false }, circuitBreaker: false });
const stream = () => new Blob(['streamed']).stream();

async function collectGarbage() {
  for (let round = 0; round < 3; round++) {
    globalThis.gc!();
    await delay(5);
  }
}

describe('bodies', () => {
  const form = () => {
    const data = new FormData();
    data.set('file', new Blob(['hé']), 'a.txt');
    return data;
  };
  const bodies: [string, () => any, string, RegExp | undefined][] = [
    ['a string', () => 'hé', 'hé', /^text\/plain/],
    ['a Buffer', () => Buffer.from('hé'), 'hé', undefined],
    ['a view', () => new TextEncoder().encode('--hé').subarray(2), 'hé', undefined],
    ['an ArrayBuffer', () => new TextEncoder().encode('hé').buffer, 'hé', undefined],
    ['a Blob', () => new Blob(['hé'], { type: 'a/b' }), 'hé', /^a\/b$/],
    ['URLSearchParams', () => new URLSearchParams({ a: 'b c' }), 'a=b+c', /urlencoded/],
    ['FormData', form, 'hé', /^multipart/],
  ];

  describe.each(['init', 'Request'])('in the %s', (place) => {
    it.each(bodies)('resends %s byte for byte', async (_name, body, text, type) => {
      const api = await server(status(503), redirect(307, '/moved'), ok);
      const init = { method: 'PUT', body: body() };
      await (place === 'init' ? resilient(api.url, init) : resilient(new Request(api.url, init)));
      const [first, ...others] = api.requests.map(({ body, headers }) => ({
        text: body.toString(),
        type: headers['content-type'],
        length: headers['content-length'],
      }));
      expect(first).toEqual({
        text: expect.stringContaining(text),
        type: type && expect.stringMatching(type),
        length: String(api.requests[0]!.body.length),
      });
      expect(others).toEqual([first, first]);
    });
  });

  describe('at the limit of 16 MiB', () => {
    const LIMIT = 16 * 2 ** 20;
    const put = (body) => ({ method: 'PUT', body });
    const bytes = (size = LIMIT + 1) => Buffer.alloc(size, 'abc');
    const largeForm = () => {
      const data = form();
      data.set('large', new Blob([bytes()]));
      return data;
    };

    it.each([
      ['bytes that just fit', () => bytes(LIMIT)],
      ['a larger Blob, which needs no copy', () => new Blob([bytes()])],
    ])('resends %s', async (_name, body) => {
      const api = await server(status(503), ok);
      expect((await resilient(api.url, put(body()))).status).toBe(200);
    });

    it.each([
      ['bytes', (url) => [url, put(bytes())]],
      ['a form', (url) => [url, put(largeForm())]],
      ['a Request', (url) => [new Request(url, put(new Blob([bytes()])))]],
    ])('sends more once, whole and with its length: %s', async (_name, argsFor) => {
      const api = await server(
        (response) => void delay(20).then(() => response.writeHead(503).end()),
      );
      const hedged = createFetch({ retry: quick, hedge: { delay: 1 } });
      const call = hedged(...(argsFor(api.url) as [string]));
      await collectGarbage();
      expect([(await call).status, api.requests.length]).toEqual([503, 1]);
      const { method, headers, body } = api.requests[0]!;
      expect([method, headers['content-length']]).toEqual(['PUT', String(body.length)]);
      expect(body.includes(bytes())).toBe(true);
    });

    it('follows only a redirect that drops the larger body', async () => {
      const api = await server(redirect(302, '/done'), ok, redirect(307, '/moved'));
      expect((await resilient(api.url, { method: 'POST', body: bytes() })).status).toBe(200);
      expect((await failure(resilient(api.url, put(bytes())))).cause.message).toMatch(/too large/);
      expect(api.requests.map(({ method }) => method)).toEqual(['POST', 'GET', 'PUT']);
    });
  });

  it('sends the bytes as they were at the call', async () => {
    const api = await server(status(503), ok);
    const body = Buffer.from('before');
    const call = resilient(api.url, { method: 'PUT', body });
    body.fill('x');
    await call;
    expect(api.requests.map(({ body }) => String(body))).toEqual(['before', 'before']);
  });

  const streamed = (body) => ({ method: 'PUT', body, duplex: 'half' }) as RequestInit;
  it.each([
    ['a web stream', (url) => resilient(url, streamed(stream()))],
    ['a Node stream', (url) => resilient(url, streamed(Readable.from([Buffer.from('streamed')])))],
    ['a Request made of a stream', (url) => resilient(new Request(url, streamed(stream())))],
  ])('sends %s once', async (_name, call) => {
    const api = await server(status(503), ok);
    expect((await call(api.url)).status).toBe(503);
    expect(api.requests.map(({ body }) => String(body))).toEqual(['streamed']);
  });
});

describe('beside the native fetch', () => {
  const integrity = (text) => `sha256-${createHash('sha256').update(text).digest('base64')}`;
  const post = { method: 'POST', body: 'x', headers: { 'x-mine': '1' } };
  const used = async (url) => {
    const request = new Request(url, post);
    await request.text();
    return [request];
  };
  const cases: [string, (url: string) => any][] = [
    ['a URL object', (url) => [new URL(`${url}/?a=1#part`)]],
    ['a Request', (url) => [new Request(url, post)]],
    ['a referrer', (url) => [url, { referrer: `${url}/from` }]],
    ['a Request with changes', (url) => [new Request(url, post), { method: 'PUT', body: 'y' }]],
    ['a Request as init', (url) => [url, new Request(`${url}/x`, { headers: { 'x-mine': '1' } })]],
    ['a used Request', used],
    ['a null init', (url) => [url, null]],
    ['undefined fields', (url) => [url, { method: undefined, signal: undefined, body: undefined }]],
    ['an empty body', (url) => [url, { method: 'POST', body: '' }]],
    ['a cache mode', (url) => [new Request(url, { cache: 'no-store' } as RequestInit)]],
    ['HEAD', (url) => [url, { method: 'HEAD' }]],
    ['gzip', (url) => [`${url}/gzip`]],
    ['a data URL', () => ['data:text/plain,hello']],
    ['a bad URL', () => ['/relative']],
    ['a GET with a body', (url) => [url, { body: 'x' }]],
    ['a bad header', (url) => [url, { headers: { a: 'b\nc' } }]],
    ['a bad signal', (url) => [url, { signal: {} }]],
    ['an aborted signal', (url) => [url, { signal: AbortSignal.abort() }]],
    ...[301, 302, 303, 307, 308].flatMap((code) =>
      ['POST', 'PUT'].map((method): (typeof cases)[0] => [
        `a ${method} and a ${code}`,
        (url) => [`${url}/${code}/end`, { ...post, method }],
      ]),
    ),
    ['two redirects of a Request', (url) => [new Request(`${url}/307//308/end`, post)]],
    ['a redirect in UTF-8', (url) => [`${url}/utf8`]],
    ['a redirect without a location', (url) => [`${url}/nowhere`]],
    ['a redirect to data', (url) => [`${url}/302/data:,x`]],
    ['a redirect loop', (url) => [`${url}/loop`]],
    ['manual redirects', (url) => [`${url}/302/end`, { redirect: 'manual' }]],
    ['refused redirects', (url) => [`${url}/302/end`, { redirect: 'error' }]],
    [
      'a redirected stream',
      (url) => [`${url}/307/end`, { ...post, body: stream(), duplex: 'half' }],
    ],
    ['integrity', (url) => [`${url}/302/end`, { integrity: integrity('ok') }]],
    ['a wrong integrity', (url) => [url, { method: 'POST', integrity: integrity('other') }]],
  ];

  it.each(cases)('is the same for %s', async (_name, argsFor) => {
    const api = await server((response, request) => {
      const [, code, location] = /^\/(30\d)\/(.*)/.exec(request.url) ?? [];
      const reply = {
        '/gzip': () => response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync('z')),
        '/loop': redirect(302, '/loop'),
        '/utf8': redirect(302, Buffer.from('/é').toString('latin1')),
        '/nowhere': status(302),
      }[request.url];
      const moved = code && redirect(Number(code), location === 'end' ? '/end' : location!);
      (reply ?? (moved || ok))(response, request);
    });
    const observe = async (fetcher: typeof fetch) => {
      const outcome = await fetcher(...((await argsFor(api.url)) as [string])).then(
        async (response) => {
          const { status, url, redirected } = response;
          const copy = response.clone().redirected;
          return { status, url, redirected, copy, text: await response.text() };
        },
        (error) => error.name,
      );
      const sent = api.requests.splice(0).map(({ method, url, body, headers }) => ({
        request: `${method} ${url} ${body}`,
        headers: { ...headers, 'x-request-timeout-ms': undefined },
      }));
      return { outcome, sent };
    };
    expect(await observe(resilient)).toEqual(await observe(fetch));
  });

  it('passes a dispatcher on, from the init or the Request', async () => {
    const { url } = await server(ok);
    const dispatch = jest.fn(() => {
      throw new Error('through the dispatcher');
    });
    const init = { method: 'POST', dispatcher: { dispatch } } as RequestInit;
    await failure(resilient(url, init));
    await failure(resilient(new Request(url, init)));
    expect(dispatch).toHaveBeenCalledTimes(2);
  });

  it('uses a global fetch that is patched later', async () => {
    const { url } = await server(ok);
    jest.spyOn(globalThis, 'fetch').mockResolvedValue(new Response('mocked'));
    expect(await (await resilient(url)).text()).toBe('mocked');
  });

  it('protects a request that a patched fetch makes on the way', async () => {
    const api = await server(status(503), ok);
    const tokens = createFetch({ baseUrl: api.url, retry: quick });
    const native = globalThis.fetch;
    jest.spyOn(globalThis, 'fetch').mockImplementation(async (input, init) => {
      if (String(input).endsWith('/orders')) await tokens('/token');
      return native(input, init);
    });
    await resilient(`${api.url}/orders`);
    expect(api.requests.map(({ url }) => url)).toEqual(['/token', '/token', '/orders']);
  });

  it('can be the global fetch', async () => {
    const api = await server(status(503));
    const native = globalThis.fetch;
    afterTest(() => (globalThis.fetch = native));
    globalThis.fetch = createFetch({ retry: quick });
    expect((await fetch(api.url)).status).toBe(503);
    expect(api.requests).toHaveLength(3);
  });
});

describe("the caller's signal", () => {
  it('ends a request in flight with its reason, and no retry', async () => {
    const api = await server(hang);
    const caller = new AbortController();
    const call = failure(resilient(api.url, { signal: caller.signal }));
    await until(() => api.requests.length);
    caller.abort();
    expect(await call).toBe(caller.signal.reason);
    await until(() => api.requests[0]!.cut);
    expect(api.requests).toHaveLength(1);
  });

  it.each([
    ['the init', 200],
    ['the init', 404],
    ['a Request', 200],
  ])('in %s aborts the body of a %i after the call, and a collection', async (place, code) => {
    const api = await server(endless(code));
    const caller = new AbortController();
    const { signal } = caller;
    const response = await (place === 'the init'
      ? resilient(api.url, { signal })
      : resilient(new Request(api.url, { signal })));
    const read = failure(response.text());
    await collectGarbage();
    caller.abort();
    expect((await read).name).toBe('AbortError');
    await until(() => api.requests[0]!.cut);
  });

  it('has no listener left once the bodies are read, cancelled or dropped', async () => {
    const api = await server(ok);
    const { signal } = new AbortController();
    for (let call = 0; call < 20; call++) {
      await (await resilient(api.url, { signal })).text();
      await (await resilient(api.url, { signal })).body!.cancel();
      await resilient(api.url, { signal, method: 'HEAD' });
    }
    await until(() => getEventListeners(signal, 'abort').length === 0);

    await resilient(api.url, { signal }).then(() => undefined);
    await until(async () => {
      await collectGarbage();
      return getEventListeners(signal, 'abort').length === 0;
    });
  });
});

it('lets a body stream on past both timeouts', async () => {
  const api = await server(endless());
  jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate', 'queueMicrotask'] });
  const response = await createFetch()(api.url);
  await jest.advanceTimersByTimeAsync(31_000);
  jest.useRealTimers();
  api.requests[0]!.response.end(' and last');
  expect(await response.text()).toBe('first and last');
});
