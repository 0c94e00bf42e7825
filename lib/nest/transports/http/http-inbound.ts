import type { ServerResponse } from 'node:http';
import type { ExecutionContext, Type } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { finalize, type Observable } from 'rxjs';
import type { Client } from '../../../context/client.js';
import { requestScope } from '../../../context/context-scope.js';
import { currentInbound } from '../../../context/current-call.js';
import { type Inbound, INBOUND, type Outbound } from '../../../context/inbound.js';
import type { ApplicationServices } from '../../../context/services.js';
import { now } from '../../../core/clock.js';
import { activeScope, type Scope, scopes } from '../../../core/scope.js';
import type { AnyFunction } from '../../../util/objects.js';
import { ExecutionContextHost } from '../../internals/handlers.js';
import { ExpressOutbound } from './express-outbound.js';
import { FastifyOutbound, type FastifyReply, type SendOn } from './fastify-outbound.js';
import { HttpWriter } from './http-writer.js';
import { type HttpRequest, payloadOf } from './request-payload.js';
import { ResponseNotes } from './response-notes.js';
import { clientDeadline, watchClient } from './watch-client.js';

/** One HTTP request. Until a decorated method is called, it costs only its allocation. */
export class HttpInbound implements Inbound {
  readonly scope: Scope = requestScope(this);
  client: Client | undefined;
  private readonly deadline: number;
  private entered = false;
  private answered = false;
  private responseNotes: ResponseNotes | undefined;
  private ownWriter: HttpWriter | undefined;
  private tap: ExpressOutbound | FastifyOutbound | undefined;

  constructor(
    readonly request: HttpRequest,
    /** Express's response or Fastify's reply. */
    readonly reply: unknown,
    readonly response: ServerResponse,
    private readonly adapter: AbstractHttpAdapter,
    readonly application: ApplicationServices,
  ) {
    request[INBOUND] = this;
    this.deadline = clientDeadline(request);
  }

  get target(): string {
    const { method = '', originalUrl, url = '' } = this.request;
    return `${method} ${originalUrl ?? url}`;
  }

  get routeName(): string | undefined {
    const { method = '', route, routeOptions } = this.request;
    const path = route?.path ?? routeOptions?.url;
    return typeof path === 'string' ? `${method} ${path}` : undefined;
  }

  get outbound(): Outbound {
    const { reply, response, notes } = this;
    const encodings = this.header('accept-encoding') ?? '';
    return (this.tap ??=
      reply === response
        ? new ExpressOutbound(response, notes, encodings)
        : new FastifyOutbound(reply as FastifyReply, notes, encodings));
  }

  get writer(): HttpWriter {
    return (this.ownWriter ??= new HttpWriter(this.adapter, this.reply as object, this.response));
  }

  get degradations(): string[] {
    return this.responseNotes?.labels.all ?? [];
  }

  private get notes(): ResponseNotes {
    return (this.responseNotes ??= new ResponseNotes(this.response));
  }

  header(name: string): string | undefined {
    const value = this.request.headers[name];
    return Array.isArray(value) ? value.join(', ') : value;
  }

  headerNames(): string[] {
    return Object.keys(this.request.headers);
  }

  payload(): unknown {
    return payloadOf(this.request);
  }

  executionContext(controller: Type, handler: AnyFunction): ExecutionContext {
    const { request, reply } = this;
    return new ExecutionContextHost(
      [request, reply, Reflect.get(request, 'next')],
      controller,
      handler,
    );
  }

  enter(isHandler: boolean): boolean {
    if (this.response.writableEnded) {
      this.end();
    } else if (!this.entered) {
      this.entered = true;
      this.client = watchClient(this.request, this.response, this.deadline, () => {
        this.end();
      });
    }
    if (!isHandler || this.answered) return false;
    return (this.answered = true);
  }

  /** Runs `work` in this request's async context, whichever the caller has. */
  resume<T>(work: () => T): T {
    return currentInbound() === this ? work() : scopes.run(this.scope, work);
  }

  admit(handle: () => Observable<unknown>): Observable<unknown> {
    // An interceptor may call the handler twice, or after it has answered the request itself.
    this.answered = false;
    const scope = requestScope(this, activeScope(this.scope));
    return scopes.run(scope, handle).pipe(
      finalize(() => {
        // A handler that is still waiting for its pipes will need the scope.
        if (this.answered) scope.end();
      }),
    );
  }

  /** Fastify's `onSend`. */
  onSend(payload: unknown, sendOn: SendOn): void {
    if (this.tap instanceof FastifyOutbound) this.tap.onSend(payload, sendOn);
    else sendOn();
  }

  noteDegraded(label: string): void {
    this.notes.labels.add(label);
  }

  noteRetriesExhausted(): void {
    this.notes.retriesExhausted = true;
  }

  noteRetryAfter(status: number, ms: number): void {
    this.notes.retryAfter = { status, at: now() + ms };
  }

  private end(): void {
    this.client?.end();
    this.scope.end();
  }
}
