import type { OutgoingHttpHeader, ServerResponse } from 'node:http';
import { types } from 'node:util';
import { HttpOutbound, type Reply } from './http-outbound.js';
import type { ResponseNotes } from './response-notes.js';

export interface FastifyReply extends Reply {
  readonly raw: ServerResponse;
  header(name: string, value: unknown): unknown;
  send(): unknown;
}

export type SendOn = (error?: null, payload?: Buffer | null) => void;

function bodyOf(payload: unknown): Buffer | undefined {
  if (payload === undefined || payload === null) return Buffer.alloc(0);
  if (typeof payload === 'string') return Buffer.from(payload);
  return types.isUint8Array(payload) ? Buffer.from(payload) : undefined;
}

/** Works in an application-wide `onSend` hook. Compression's is the route's own, and runs later. */
export class FastifyOutbound extends HttpOutbound {
  constructor(
    private readonly fastifyReply: FastifyReply,
    notes: ResponseNotes,
    acceptEncoding: string,
  ) {
    super(fastifyReply, notes, acceptEncoding);
    // What is written to the raw response passes no hook, and counts as a stream.
    fastifyReply.raw.once('finish', () => void this.report(undefined));
  }

  onSend(payload: unknown, sendOn: SendOn): void {
    const { replacement, listener, held } = this;
    if (held) return;
    if (replacement) {
      const body = this.substitute(replacement);
      sendOn(null, body.length > 0 ? body : null);
      return;
    }
    const saved = listener && this.report(bodyOf(payload));
    if (!saved) sendOn();
    else this.hold(saved, sendOn, this.fastifyReply.raw);
  }

  protected setHeader(name: string, value: OutgoingHttpHeader): void {
    this.fastifyReply.header(name, value);
  }

  /** The reply is a promise of its own end. Fastify would send again if the handler returned first. */
  protected send(): unknown {
    return this.fastifyReply.send();
  }
}
