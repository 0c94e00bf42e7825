import { describe, expect, it } from '@jest/globals';
import axios from 'axios';
import got from 'got';
import ky from 'ky';
import { serverAdvice } from '../../lib/classify/server-advice.js';
import { cutBody, hang, redirect, reset, server, status, stopped } from '../http/server.js';
import { failure, until } from '../support/async.js';
import { verdict } from './verdict.js';

type Get = (url: string, options?: { signal?: AbortSignal; timeout?: number }) => Promise<unknown>;

const clients: Record<string, Get> = {
  fetch: async (url, { signal, timeout } = {}) => {
    const response = await fetch(url, { signal: timeout ? AbortSignal.timeout(timeout) : signal });
    if (!response.ok) throw response;
    return response.text();
  },
  axios: async (url, options) => axios.get(url, { ...options, proxy: false }),
  'axios on fetch': async (url, options) => axios.get(url, { ...options, adapter: 'fetch' }),
  got: async (url, { signal, timeout } = {}) =>
    got(url, { signal, timeout: { request: timeout }, retry: { limit: 0 } }),
  ky: async (url, { signal, timeout } = {}) =>
    ky(url, { signal, timeout: timeout ?? false, retry: 0 }).text(),
};

describe.each(Object.entries(clients))('%s', (_client, get) => {
  it.each([
    ['a 503', status(503), 'transient'],
    ['a 429', status(429), 'transient'],
    ['a 504', status(504), 'transient?'],
    ['a 404', status(404), 'permanent'],
    ['a 401', status(401), 'bug'],
    ['a reset', reset, 'transient?'],
    ['a closed socket', (response) => response.destroy(), 'transient?'],
    ['a cut body', cutBody, 'transient?'],
    ['an answer that is not HTTP', (response) => response.socket.end('nonsense\r\n'), 'transient?'],
    ['a redirect loop', redirect(302, '/'), expect.stringMatching(/^(bug|permanent)\?$/)],
  ])('%s', async (_name, reply, kind) => {
    expect(verdict(await failure(get((await server(reply)).url)))).toEqual(kind);
  });

  it('a refused connection', async () => {
    expect(verdict(await failure(get((await stopped()).url)))).toBe('transient');
  });

  it('a bad URL, and an unknown scheme', async () => {
    const { url } = await server(hang);
    expect(verdict(await failure(get('not a url')))).toBe('bug');
    expect(verdict(await failure(get(url.replace('http', 'nothing'))))).toBe('bug');
  });

  it('its own timeout, and a timeout signal', async () => {
    const { url } = await server(hang);
    expect(verdict(await failure(get(url, { timeout: 30 })))).toBe('transient?');
    const signal = AbortSignal.timeout(30);
    expect(verdict(await failure(get(url, { signal })))).toBe('transient?');
  });

  it('an abort by its own controller', async () => {
    const api = await server(hang);
    const caller = new AbortController();
    const error = failure(get(api.url, { signal: caller.signal }));
    await until(() => api.requests.length);
    caller.abort();
    expect(verdict(await error)).toBe('transient?');
  });

  it("the server's advice", async () => {
    const { url } = await server(status(503, { 'Retry-After': '2', 'X-Should-Retry': 'false' }));
    expect(serverAdvice(await failure(get(url)))).toEqual({ waitMs: 2000, forbidden: true });
  });
});
