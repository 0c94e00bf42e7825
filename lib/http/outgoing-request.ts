import { Readable } from 'node:stream';
import { keptBytes, takeFiniteBody } from './finite-body.js';
import { resolveUrl, stripPrivateHeaders } from './origins.js';

export type FetchInput = Parameters<typeof fetch>[0];
export type Body = RequestInit['body'];

const IDEMPOTENT_METHODS = ['GET', 'HEAD', 'OPTIONS', 'PUT', 'DELETE', 'QUERY'];

export function isIdempotentMethod(method: string): boolean {
  return IDEMPOTENT_METHODS.includes(method);
}

const INIT_FIELDS =
  `method headers body signal redirect referrer referrerPolicy mode credentials cache
  integrity keepalive duplex priority window dispatcher`.split(/\s+/);

/** fetch reads each field by its name, so one may be inherited or a getter, as in a `Request`. */
function fieldsOf(init: RequestInit | null | undefined): RequestInit {
  const names = new Set(INIT_FIELDS);
  for (const name in init) names.add(name);
  const fields = [...names].map((name) => [name, init?.[name as keyof RequestInit]] as const);
  return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
}

/** The arguments of one call to fetch, checked as fetch checks them and ready to be sent again. */
export class OutgoingRequest {
  readonly request: Request;
  readonly url: URL;
  readonly signal: AbortSignal | undefined;
  /** Whether it goes to another origin than the client's `baseUrl`. */
  readonly isForeign: boolean;
  /** The headers that were removed for that reason. */
  readonly stripped: readonly string[];
  /** What every attempt passes on as it is, such as `dispatcher`. */
  readonly init: RequestInit;
  /** The `Request` that the caller gave, if any. */
  readonly original: Request | undefined;
  /** Fixed once, so that every attempt sends the same bytes and multipart boundary. */
  readonly body: Body | Promise<Body>;
  /** Whether the body can be sent only once. It is known when `body` has resolved. */
  isStream = false;
  /** Holds a body that is too large to keep, with its length. `body` is then nothing. */
  oversized: { readonly request: Request; readonly clone: Request } | undefined;

  private readonly source: Body;

  constructor(
    input: FetchInput,
    init: RequestInit | undefined,
    baseUrl: URL | undefined,
    defaults?: Headers,
  ) {
    const { signal, body, ...fields } = fieldsOf(init);
    this.source = body;
    const original = (this.original = input instanceof Request ? input : undefined);
    const target = baseUrl && !original ? resolveUrl((input as URL).toString(), baseUrl) : input;
    // Given the signal, a Request would leave a listener on it until it is collected.
    const request = (this.request = new Request(target, { ...fields, body, signal: null }));
    this.signal = (signal === undefined ? original?.signal : signal) ?? undefined;
    this.url = new URL(request.url);
    this.isForeign = baseUrl !== undefined && baseUrl.origin !== this.url.origin;
    this.stripped = this.isForeign ? stripPrivateHeaders(request.headers) : [];
    for (const [name, value] of defaults && !this.isForeign ? defaults : []) {
      // fetch calls any string plain text, unless it is told otherwise.
      const isGuessed =
        name === 'content-type' &&
        typeof body === 'string' &&
        !new Headers(fields.headers ?? original?.headers).has(name);
      if (isGuessed || !request.headers.has(name)) request.headers.set(name, value);
    }

    // A Request forgets its referrer when it is copied with changes.
    const { referrer, referrerPolicy } = original ?? request;
    const { cache, credentials, keepalive, mode } = request as Request & { cache: string };
    const carried = {
      cache,
      credentials,
      keepalive,
      mode,
      referrer,
      referrerPolicy,
      duplex: 'half',
    };
    this.init = { ...(carried as RequestInit), ...fields };

    if (!request.body || typeof body === 'string' || body instanceof Blob) {
      this.body = body;
      return;
    }
    const finite = takeFiniteBody(request);
    this.isStream = !finite;
    this.body = finite ? this.keep(finite) : request.body;
    // A call that is turned away never looks at it.
    Promise.resolve(this.body).catch(() => undefined);
  }

  /** For a request that is never sent: its stream would hold a file or a socket open. */
  cancelBody(reason: unknown): void {
    if (!this.isStream) return;
    (this.oversized?.request ?? this.request).body?.cancel(reason).catch(() => undefined);
    // Cancelling reaches a Node stream only once it is being read.
    if (this.source instanceof Readable) this.source.destroy();
  }

  get hasIdempotencyKey(): boolean {
    return Boolean(this.request.headers.get('idempotency-key'));
  }

  private async keep(request: Request): Promise<Body> {
    const clone = request.clone();
    const bytes = await keptBytes(clone);
    if (bytes) return bytes;
    this.isStream = true;
    // Some versions of Node cancel a request's body when its clone is collected.
    this.oversized = { request, clone };
    return undefined;
  }
}
