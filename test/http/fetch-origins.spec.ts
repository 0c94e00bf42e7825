import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { createFetch } from 'nestjs-ballast/http';
import { resolveUrl } from '../../lib/http/origins.js';
import { until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { ok, quick, type Received, redirect, server, status } from './server.js';

const secrets = { authorization: 'a', cookie: 'b', 'x-api-key': 'c', 'idempotency-key': 'd' };
const headers = { ...secrets, accept: 'text/csv' };
const PRIVATE = [...Object.keys(secrets), 'x-request-timeout-ms'];
const privateIn = (request?: Received) => PRIVATE.filter((name) => name in request!.headers);

describe('a redirect', () => {
  it('keeps every header within the origin', async () => {
    const api = await server(redirect(302, '/next'), ok);
    await createFetch()(api.url, { headers });
    expect(privateIn(api.requests[1])).toEqual(PRIVATE);
  });

  it.each([301, 302, 303, 307, 308])('(%i) takes nothing private elsewhere', async (code) => {
    const other = await server(ok);
    const api = await server(redirect(code, other.url));
    const response = await createFetch()(new Request(api.url, { method: 'POST', headers }));
    expect(response.url).toBe(`${other.url}/`);
    expect(privateIn(other.requests[0])).toEqual([]);
    expect(other.requests[0]!.headers.accept).toBe('text/csv');
  });

  it('does not let the other origin choose a request that carries them', async () => {
    const other = await server((response, request) => redirect(302, api.url)(response, request));
    const api = await server(redirect(302, other.url), ok);
    await createFetch()(api.url, { headers });
    expect(privateIn(api.requests[1])).toEqual([]);
  });

  it.each([
    [307, 1],
    [303, 3],
  ])('(%i) repeats a POST elsewhere only if it became a GET', async (code, times) => {
    const other = await server(status(503));
    const api = await server(redirect(code, other.url));
    await createFetch({ retry: quick })(api.url, { method: 'POST', headers });
    expect(other.requests).toHaveLength(times);
    expect(api.requests.map(privateIn)).toEqual(Array(times).fill(PRIVATE));
  });

  it('has its own body freed', async () => {
    const api = await server(
      (response) => response.writeHead(302, { location: '/' }).write('x'),
      ok,
    );
    await createFetch()(api.url);
    await until(() => api.requests[0]!.cut);
  });
});

describe('baseUrl', () => {
  it.each([
    ['/v1', 'users', '/v1/users'],
    ['/v1', '/users?a=1', '/v1/users?a=1'],
    ['/v1/', '/users', '/v1/users'],
    ['/v1', 'users:batchGet', '/v1/users:batchGet'],
    ['/v1', '?a=1', '/v1?a=1'],
    ['/v1', '', '/v1'],
    ['', '@users', '/@users'],
  ])('%p and %p make %p', async (base, target, path) => {
    const api = await server(ok);
    await createFetch({ baseUrl: api.url + base })(target, { headers });
    expect(api.requests[0]!.url).toBe(path);
    expect(privateIn(api.requests[0])).toEqual(PRIVATE);
  });

  it('keeps the headers for an absolute URL of its own origin', async () => {
    const api = await server(ok);
    await createFetch({ baseUrl: new URL(`${api.url}/v1`) })(`${api.url}/page/2`, { headers });
    expect([api.requests[0]!.url, privateIn(api.requests[0])]).toEqual(['/page/2', PRIVATE]);
  });

  it.each([
    ['an absolute URL', (url: string) => url],
    ['a protocol-relative URL', (url: string) => url.slice(5)],
    ['backslashes', (url: string) => ` \\\\${url.slice(7)}`],
    ['a URL object', (url: string) => new URL(url)],
    ['a Request', (url: string) => new Request(url)],
  ])('sends nothing private to another origin named by %s', async (name, target) => {
    const [api, other] = [await server(ok), await server(status(503))];
    const fetch = createFetch({ name, baseUrl: api.url, retry: quick });
    await fetch(target(other.url), { method: 'POST', headers });
    expect(other.requests.map(privateIn)).toEqual([[]]);
    expect(logged(/outside its baseUrl.*authorization/)).toHaveLength(1);
  });

  it('is left by no text but one that begins with a scheme or two slashes', () => {
    const base = new URL('https://api.example/v1');
    const piece = fc.constantFrom('/', '\\', '\t', '\n', ' ', '@', ':', '.', '..', '#', '?', 'x');
    const property = fc.property(fc.array(piece), (pieces) => {
      const target = pieces.join('');
      fc.pre(!/^\s*([/\\]{2}|x[x.]*:\/\/)/.test(target));
      return resolveUrl(target, base).origin === base.origin;
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});
