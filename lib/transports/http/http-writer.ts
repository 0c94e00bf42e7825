import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { Invocation } from '../../core/call.js';
import { scopes } from '../../core/context.js';
import type { ResponseWriter } from '../../core/inbound.js';
import type { AnyFunction } from '../../core/types.js';

const RAW_METHODS = ['setHeader', 'appendHeader', 'removeHeader', 'writeHead', 'write', 'end'];
/** Those of Express and Fastify that change the response without a call to the above. */
const REPLY_METHODS = ['status', 'code', 'header', 'type', 'send', 'redirect'];

/** Makes each of these methods do nothing, but call back, while `isDropped()`. */
export function dropWrites(target: object, isDropped: () => boolean, names = RAW_METHODS): void {
  for (const name of names) {
    const method = Reflect.get(target, name) as AnyFunction | undefined;
    if (!method) continue;
    Reflect.set(target, name, (...args: unknown[]) => {
      if (!isDropped()) return method.apply(target, args);
      const callback = args.at(-1);
      if (typeof callback === 'function') process.nextTick(callback);
      return name === 'write' ? true : target;
    });
  }
}

/** Whether the code that asks belongs to an attempt of the handler that was cut, and runs on. */
function isInCutAttempt(handler: Invocation): boolean {
  let scope = scopes.getStore();
  while (scope && scope.call?.invocation !== handler) scope = scope.parent;
  return scope !== undefined && (scope.cancellation ?? handler.interruption) !== undefined;
}

export class HttpWriter implements ResponseWriter {
  private isGuarded = false;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    /** Express's response or Fastify's reply. */
    private readonly reply: object,
    private readonly response: ServerResponse,
  ) {}

  get begun(): boolean {
    return this.response.headersSent;
  }

  // Node throws at a late write, from a callback where nothing can catch it.
  dropLateWrites(handler: Invocation): void {
    if (this.isGuarded) return;
    this.isGuarded = true;
    const { reply, response } = this;
    // Under @Idempotent no other attempt runs beside a late one, whose answer therefore counts.
    const isExclusive = handler.site.isIdempotent === true;
    const isDropped = (): boolean =>
      response.writableEnded || (!isExclusive && isInCutAttempt(handler));
    dropWrites(response, isDropped);
    if (!isExclusive) dropWrites(reply, isDropped, REPLY_METHODS);
  }

  abortIfPartial(): void {
    if (this.begun && !this.response.writableEnded) this.response.destroy();
  }

  send(value: unknown): void {
    // `stream.pipe(response)` returns the response.
    if (this.begun || value === this.reply || value === this.response) return;
    this.adapter.reply(this.reply, value);
  }
}
