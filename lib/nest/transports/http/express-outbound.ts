import type { OutgoingHttpHeader, ServerResponse } from 'node:http';
import { types } from 'node:util';
import onHeaders from 'on-headers';
import type { ResponseHead } from '../../../context/inbound.js';
import { HttpOutbound } from './http-outbound.js';
import { dropWrites } from './http-writer.js';
import type { ResponseNotes } from './response-notes.js';

type Write = (...args: unknown[]) => unknown;

/** The body in `end([chunk[, encoding]][, callback])`. Like Node, it throws for other values. */
function bodyOf([chunk, encoding]: unknown[]): Buffer {
  if (!chunk || typeof chunk === 'function') return Buffer.alloc(0);
  if (types.isUint8Array(chunk)) return Buffer.from(chunk);
  if (typeof chunk !== 'string') throw new TypeError('A response must be a string or bytes');
  return Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8');
}

/** Made when the handler is called, so it wraps whatever any middleware did to the response. */
export class ExpressOutbound extends HttpOutbound {
  /** Compression adds its headers in `writeHead`, which a handler may call before it ends. */
  private writtenHead: ResponseHead | undefined;
  private saved: Promise<void> | undefined;
  private ended = false;

  constructor(
    private readonly response: ServerResponse,
    notes: ResponseNotes,
    acceptEncoding: string,
  ) {
    super(response, notes, acceptEncoding);
    const write = response.write.bind(response) as Write;
    const realEnd = response.end.bind(response) as Write;
    const end: Write = (...args) => {
      realEnd(...args);
      this.ended = true;
    };
    onHeaders(response, () => {
      if (this.listener) this.writtenHead = this.head();
    });
    Object.assign(response, {
      write: (...args: unknown[]) => {
        if (this.held || this.replacement) return true;
        if (this.listener) this.saved = this.report(undefined, this.writtenHead);
        return write(...args);
      },
      end: (...args: unknown[]) => {
        if (!this.held) this.end(end, args);
        return response;
      },
    });
    dropWrites(response, () => this.isOver);
  }

  /**
   * A handler that outlived its timeout still sets headers and sends. Node would throw at it, and
   * its success would become a failure, to be run again. Fastify ignores it too.
   */
  private get isOver(): boolean {
    return this.ended && this.response.headersSent;
  }

  protected setHeader(name: string, value: OutgoingHttpHeader): void {
    this.response.setHeader(name, value);
  }

  protected send(): undefined {
    this.response.end();
  }

  private end(end: Write, args: unknown[]): void {
    const { response, replacement } = this;
    if (replacement) {
      const body = this.substitute(replacement);
      this.replacement = undefined;
      const isSized = !response.headersSent && ![204, 304].includes(response.statusCode);
      if (isSized) response.setHeader('Content-Length', body.length);
      end(body, ...args.filter((argument) => typeof argument === 'function'));
      return;
    }

    const saved = this.listener ? this.report(bodyOf(args), this.writtenHead) : this.saved;
    this.saved = undefined;
    if (!saved) end(...args);
    else this.hold(saved, () => end(...args), response);
  }
}
