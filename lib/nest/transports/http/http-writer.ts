import type { ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { invocationIn, invocationOf } from '../../../context/context-scope.js';
import type { ResponseWriter } from '../../../context/inbound.js';
import type { MethodInvocation } from '../../../context/method-invocation.js';
import type { Call } from '../../../core/contract.js';
import { scopes } from '../../../core/scope.js';
import { type AnyFunction, isObject } from '../../../util/objects.js';
import { CONTENT_HEADERS } from './http-outbound.js';

const HEAD_METHODS = ['setHeader', 'setHeaders', 'appendHeader', 'removeHeader', 'flushHeaders'];
const RAW_METHODS = [...HEAD_METHODS, 'writeHead', 'write', 'end'];
/** Those of Express and Fastify that change the response without a call to the above. */
const REPLY_METHODS = ['status', 'code', 'header', 'type', 'send', 'redirect'];

const DESCRIBES_BODY =
  /^(content-(type|length|encoding|range|disposition|language|location)|etag|last-modified)$/;

/** Makes each of these methods do nothing, but call back, while `isDropped()`. */
export function dropWrites(
  target: object,
  isDropped: (method: string, args: unknown[]) => boolean,
  names = RAW_METHODS,
): void {
  for (const name of names) {
    const method = Reflect.get(target, name) as AnyFunction | undefined;
    if (!method) continue;
    Reflect.set(target, name, (...args: unknown[]) => {
      if (!isDropped(name, args)) return method.apply(target, args);
      const callback = args.at(-1);
      if (typeof callback === 'function') process.nextTick(callback);
      // As on a closed response, so that an endless source is not read for ever.
      return name === 'write' ? false : target;
    });
  }
}

/** Whether the code that asks belongs to an attempt of the handler that was cut, and runs on. */
function isInCutAttempt(handler: MethodInvocation | undefined): boolean {
  if (!handler) return false;
  let scope = scopes.getStore();
  while (scope && invocationIn(scope) !== handler) scope = scope.parent;
  return scope !== undefined && (scope.cancellation ?? handler.interruption) !== undefined;
}

export class HttpWriter implements ResponseWriter {
  readonly dropped: { status?: number; headers: Record<string, string | string[]> } = {
    headers: {},
  };
  private isGuarded = false;
  private handler: MethodInvocation | undefined;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    /** Express's response or Fastify's reply. */
    private readonly reply: object,
    private readonly response: ServerResponse,
  ) {}

  get begun(): boolean {
    return this.response.headersSent;
  }

  get isPiped(): boolean {
    return this.response.listenerCount('unpipe') > 0;
  }

  // Node throws at a late write, from a callback where nothing can catch it.
  dropLateWrites(handler?: Call): void {
    if (handler) this.handler = invocationOf(handler);
    if (this.isGuarded) return;
    this.isGuarded = true;
    const { reply, response } = this;
    const isDropped = (method: string, args: unknown[]): boolean => {
      const isLate = response.writableEnded || isInCutAttempt(this.handler);
      if (isLate) this.noteDropped(method, args);
      return isLate;
    };
    dropWrites(response, isDropped);
    dropWrites(
      reply,
      (...write) => this.handler !== undefined && isDropped(...write),
      REPLY_METHODS,
    );
  }

  mark(): () => void {
    const { reply, response } = this;
    // Fastify keeps headers in its reply, whose methods reach those of the response too.
    const headers = reply as Pick<ServerResponse, 'getHeaders' | 'removeHeader'>;
    const { statusCode } = response;
    const before = headers.getHeaders();
    return () => {
      if (this.begun) return;
      response.statusCode = statusCode;
      for (const [name, value] of Object.entries(headers.getHeaders())) {
        if (!DESCRIBES_BODY.test(name) || value === before[name]) continue;
        headers.removeHeader(name);
        if (before[name] !== undefined) response.setHeader(name, before[name]);
      }
    };
  }

  drained(): Promise<void> | undefined {
    const { response } = this;
    if (!response.writableNeedDrain) return undefined;
    return new Promise((resolve) => {
      const done = (): void => {
        response.off('drain', done).off('close', done);
        resolve();
      };
      response.on('drain', done).on('close', done);
    });
  }

  abortIfPartial(): void {
    if (this.begun && !this.response.writableEnded) this.response.destroy();
  }

  send(value: unknown): void {
    // `stream.pipe(response)` returns the response.
    if (this.begun || value === this.reply || value === this.response) return;
    this.adapter.reply(this.reply, value);
  }

  private noteDropped(method: string, [first, second]: unknown[]): void {
    if (method === 'status' || method === 'code') this.dropped.status = Number(first);
    if (method !== 'setHeader' && method !== 'header') return;
    for (const [name, value] of Object.entries(
      isObject(first) ? first : { [String(first)]: second },
    )) {
      if (!CONTENT_HEADERS.includes(name.toLowerCase())) continue;
      this.dropped.headers[name.toLowerCase()] = Array.isArray(value)
        ? value.map(String)
        : String(value);
    }
  }
}
