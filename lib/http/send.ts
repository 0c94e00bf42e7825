import { uncertain } from '../classify/errors.js';
import { ignore, isObject } from '../util/objects.js';
import { stripPrivateHeaders } from './origins.js';
import type { OutgoingRequest } from './outgoing-request.js';

export interface Sending {
  readonly fetch: typeof fetch;
  readonly signal: AbortSignal;
  /** Adds what is only for the origin that was asked. It is called for each request there. */
  readonly stamp: (headers: Headers) => void;
  /** Called when a redirect leads to another origin, with the method that goes there. */
  readonly onLeave: (method: string) => void;
}

const MAX_REDIRECTS = 20;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
const BODY_HEADERS = ['encoding', 'language', 'length', 'location', 'type'].map(
  (name) => `content-${name}`,
);

/** The form in which fetch reports every failure. */
function fetchFailed(message: string, code?: string): TypeError {
  return new TypeError('fetch failed', { cause: Object.assign(new Error(message), { code }) });
}

function destination(location: string, from: URL): URL {
  // Header values arrive as Latin-1, and servers write UTF-8.
  const text = Buffer.from(location, 'latin1').toString();
  if (!URL.canParse(text, from.href)) throw fetchFailed('Invalid URL', 'ERR_INVALID_URL');
  const url = new URL(text, from);
  if (!/^https?:$/.test(url.protocol)) throw fetchFailed('URL scheme must be a HTTP(S) scheme');
  if (url.username || url.password) {
    throw fetchFailed('the redirect has credentials in its URL', 'ERR_INVALID_URL');
  }
  return url;
}

function becomesGet(status: number, method: string): boolean {
  return status === 303 ? method !== 'HEAD' : status < 303 && method === 'POST';
}

function markRedirected(response: Response): Response {
  return Object.defineProperties(response, {
    redirected: { value: true },
    clone: { value: () => markRedirected(Response.prototype.clone.call(response)) },
  });
}

/** Has fetch check the last response alone: it would hold each redirect to `integrity` too. */
async function checkIntegrity(
  response: Response,
  integrity: string,
  sending: Sending,
): Promise<void> {
  const url = URL.createObjectURL(await response.clone().blob());
  try {
    await sending.fetch(url, { integrity });
  } finally {
    URL.revokeObjectURL(url);
  }
}

/**
 * Makes one attempt. It follows redirects as fetch does, except that fetch would take every custom
 * header along to another origin.
 */
export async function send(outgoing: OutgoingRequest, sending: Sending): Promise<Response> {
  let requests = 0;
  const counted: Sending['fetch'] = (input, init) => {
    requests++;
    return sending.fetch(input, init);
  };
  try {
    return await follow(outgoing, { ...sending, fetch: counted });
  } catch (error) {
    // The server that redirected may have acted, whatever became of the next request.
    throw requests > 1 && isObject(error) && !sending.signal.aborted ? uncertain(error) : error;
  }
}

async function follow(outgoing: OutgoingRequest, sending: Sending): Promise<Response> {
  const { request, init, original } = outgoing;
  const follows = request.redirect === 'follow';
  const headers = new Headers(request.headers);
  let { url, isForeign } = outgoing;
  let { method } = request;
  let body = await outgoing.body;
  // Only a Request can carry the dispatcher that it was made with, or a stream and its length.
  const first = outgoing.oversized?.request ?? (original ? request : url.href);

  for (let redirects = 0; ; redirects++) {
    const sent = new Headers(headers);
    if (!isForeign) sending.stamp(sent);
    const response = await sending.fetch(redirects === 0 ? first : url.href, {
      ...init,
      method,
      headers: sent,
      body,
      integrity: '',
      redirect: follows ? 'manual' : request.redirect,
      signal: sending.signal,
    });
    const isRedirect = follows && REDIRECT_STATUSES.includes(response.status);
    const location = isRedirect ? response.headers.get('location') : null;
    if (location === null) {
      if (request.integrity) await checkIntegrity(response, request.integrity, sending);
      return redirects > 0 ? markRedirected(response) : response;
    }

    response.body?.cancel().catch(ignore);
    if (redirects === MAX_REDIRECTS) throw fetchFailed('redirect count exceeded');
    if (outgoing.oversized && redirects === 0 && !becomesGet(response.status, method)) {
      throw fetchFailed('the body is too large to send again after a redirect. Give it as a Blob');
    }
    if (body && outgoing.isStream && response.status !== 303)
      throw fetchFailed('unexpected redirect');
    if (becomesGet(response.status, method)) {
      method = 'GET';
      body = undefined;
      for (const name of BODY_HEADERS) headers.delete(name);
    }
    const next = destination(location, url);
    if (next.origin !== url.origin) {
      isForeign = true;
      stripPrivateHeaders(headers);
      sending.onLeave(method);
    }
    url = next;
  }
}
