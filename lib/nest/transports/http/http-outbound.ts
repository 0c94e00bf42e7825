import type { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { brotliDecompressSync, gunzipSync, inflateSync } from 'node:zlib';
import type {
  Outbound,
  ResponseHead,
  ResponseListener,
  WholeResponse,
} from '../../../context/inbound.js';
import type { ResponseNotes } from './response-notes.js';

/** What Node's response and Fastify's reply have in common. */
export interface Reply {
  statusCode: number;
  getHeaders(): OutgoingHttpHeaders;
  removeHeader(name: string): unknown;
}

/** Only these are replayed. The rest belong to one exchange, as cookies and request ids do. */
export const CONTENT_HEADERS = [
  'cache-control',
  'content-disposition',
  'content-encoding',
  'content-language',
  'content-location',
  'content-range',
  'content-type',
  'etag',
  'expires',
  'last-modified',
  'location',
  'x-degraded',
];

const DECODERS = new Map<unknown, (body: Buffer) => Buffer>([
  ['gzip', gunzipSync],
  ['deflate', inflateSync],
  ['br', brotliDecompressSync],
]);

function accepts(acceptEncoding: string, encoding: unknown): boolean {
  return acceptEncoding.split(',').some((choice) => {
    const [name, weight] = choice.toLowerCase().replace(/\s/g, '').split(';q=');
    return name === encoding && Number(weight) !== 0;
  });
}

/** Compression middleware comes after the capture; this is for a body that the route encoded. */
function readableBy(acceptEncoding: string, response: WholeResponse): WholeResponse {
  const { 'content-encoding': encoding, ...headers } = response.headers;
  const decode = DECODERS.get(encoding);
  if (!decode || accepts(acceptEncoding, encoding)) return response;
  return { ...response, headers, body: decode(response.body) };
}

/** Interceptors still run on a replay, and most read the value that they are given. */
function standIn({ body }: WholeResponse): unknown {
  try {
    return JSON.parse(body.toString());
  } catch {
    return undefined;
  }
}

/** Records or replaces a response after every interceptor and filter, and before compression. */
export abstract class HttpOutbound implements Outbound {
  protected listener: ResponseListener | undefined;
  protected replacement: WholeResponse | undefined;
  /** While it is held, the platform takes the response for unsent, and may send another. */
  protected held = false;

  constructor(
    private readonly reply: Reply,
    private readonly notes: ResponseNotes,
    private readonly acceptEncoding: string,
  ) {}

  head(): ResponseHead {
    const all: OutgoingHttpHeaders = { ...this.reply.getHeaders(), ...this.notes.degradation };
    const headers: Record<string, string | string[]> = {};
    for (const name of CONTENT_HEADERS) {
      const value = all[name];
      if (value !== undefined) headers[name] = Array.isArray(value) ? [...value] : String(value);
    }
    return { status: this.reply.statusCode, headers };
  }

  capture(listener: ResponseListener): void {
    this.listener = listener;
  }

  replay(response: WholeResponse, handlerSends: boolean): unknown {
    this.replacement = readableBy(this.acceptEncoding, response);
    return handlerSends ? this.send() : standIn(response);
  }

  markReplayed(head: ResponseHead | undefined): void {
    if (this.notes.tooLate) return;
    if (head) this.reply.statusCode = head.status;
    const degraded = head?.headers['x-degraded'];
    if (degraded) this.notes.labels.merge(String(degraded));
    this.setHeaders({ ...head?.headers, 'Idempotent-Replayed': 'true' });
  }

  protected abstract setHeader(name: string, value: OutgoingHttpHeader): void;

  /** Sends an empty response, for the replacement to take its place. */
  protected abstract send(): unknown;

  /** Gives the reply the replacement's head, and returns its body. */
  protected substitute(replacement: WholeResponse): Buffer {
    if (this.notes.tooLate) return replacement.body;
    for (const name of [...CONTENT_HEADERS, 'content-length']) this.reply.removeHeader(name);
    this.markReplayed(replacement);
    return replacement.body;
  }

  /** Tells the listener, once. */
  protected report(body: Buffer | undefined, head = this.head()): Promise<void> | undefined {
    const { listener } = this;
    this.listener = undefined;
    return listener?.({ ...head, body });
  }

  /** Calls `proceed` after `saved`, with the status and headers as they are now. */
  protected hold(saved: Promise<void>, proceed: () => void, raw: ServerResponse): void {
    const { reply } = this;
    const { statusCode } = reply;
    const headers = { ...reply.getHeaders() };
    const release = (): void => {
      this.held = false;
      if (!this.notes.tooLate) {
        reply.statusCode = statusCode;
        for (const [name, value] of Object.entries(reply.getHeaders())) {
          if (value !== headers[name]) reply.removeHeader(name);
        }
        const kept = reply.getHeaders();
        this.setHeaders(
          Object.fromEntries(Object.entries(headers).filter(([it]) => !(it in kept))),
        );
      }
      proceed();
    };
    this.held = true;
    // Nobody is left to catch what a delayed send throws.
    saved.then(release, release).catch((error: unknown) => raw.destroy(error as Error));
  }

  private setHeaders(headers: Record<string, OutgoingHttpHeader | undefined>): void {
    for (const [name, value] of Object.entries(headers)) {
      if (value !== undefined) this.setHeader(name, value);
    }
  }
}
