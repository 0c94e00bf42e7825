import type { ExecutionContext, Type } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { Call } from '../core/contract.js';
import type { AnyFunction } from '../util/objects.js';
import type { Client } from './client.js';
import type { ApplicationServices } from './services.js';

export interface ResponseHead {
  readonly status: number;
  /** Only those that describe the content, by lower-case name. */
  readonly headers: Readonly<Record<string, string | string[]>>;
}

export interface WholeResponse extends ResponseHead {
  readonly body: Buffer;
}

/** Hears of a response before it leaves; a stream has no `body`. A promise holds it back. */
export type ResponseListener = (
  response: ResponseHead & { readonly body?: Buffer },
) => Promise<void> | undefined;

/** The response to a request, on a transport where it can be recorded and replayed as bytes. */
export interface Outbound {
  /** What has been set so far. */
  head(): ResponseHead;
  capture(listener: ResponseListener): void;
  /** Sends this in place of whatever the route answers. Gives what the handler should return. */
  replay(response: WholeResponse, handlerSends: boolean): unknown;
  /** Says that the response which the route is about to make comes from a stored result. */
  markReplayed(head: ResponseHead | undefined): void;
}

/** A response that its handler may be writing to, even after its call has ended. */
export interface ResponseWriter {
  /** Whether a part of it has left, so that nothing else can take its place. */
  readonly begun: boolean;
  /** Whether a stream is about to write to it. */
  readonly isPiped: boolean;
  /** The status and the headers that describe the content, as writes that were dropped gave them. */
  readonly dropped: Partial<ResponseHead>;
  /** Drops what is written after its end, and what an attempt of `handler` writes once it is cut. */
  dropLateWrites(handler?: Call): void;
  /** The function that it returns takes back the status, and what was said of a body, since now. */
  mark(): () => void;
  /** Breaks the connection if only a part has left, so that the client cannot take it for all. */
  abortIfPartial(): void;
  /** Resolves when the client has taken what was written, or has gone. Nothing if it has room now. */
  drained(): Promise<void> | undefined;
  /** Sends a value as Nest would, unless the response has begun. */
  send(value: unknown): void;
}

/** The request or message that is being served, as far as policies need to know it. */
export interface Inbound {
  /** What the user's `scope(request)` receives. */
  readonly request: unknown;
  /** Where else guards may leave what they have found out, as in GraphQL. */
  readonly sharedContext?: unknown;
  /** The parent of a GraphQL field, and what the query selects below that field. */
  readonly parent?: unknown;
  readonly selection?: unknown;
  /** What is asked for, such as `GET /home?page=2`. */
  readonly target: string;
  /** @internal Its route as the source has it, such as `GET /orders/:id`. */
  readonly routeName?: string;
  /** @internal The application that serves it, where the transport knows. */
  readonly application?: ApplicationServices;
  /** A message has no headers, and its handler's arguments say what it is. */
  readonly isMessage?: boolean;
  /** @internal Set if its caller may cut it short. */
  readonly client?: Client;
  /** The labels of the fallbacks that have gone into its answer. */
  readonly degradations: string[];
  readonly outbound?: Outbound;
  /** Set where a handler can write its response by itself. */
  readonly writer?: ResponseWriter;
  header(name: string): string | undefined;
  headerNames(): string[];
  /** What was sent with it. Throws if some of that, such as an upload, cannot be seen. */
  payload(): unknown;
  executionContext(controller: Type, handler: AnyFunction): ExecutionContext;

  /** @internal Called before each outermost decorated call. True if that call is the one that answers. */
  enter(isHandler: boolean): boolean;
  /** @internal Calls the handler in this request's async context, as the call that answers it. */
  admit?(handle: () => Observable<unknown>): Observable<unknown>;
  /** @internal */
  noteDegraded(label: string): void;
  /** @internal */
  noteRetriesExhausted?(): void;
  /** @internal */
  noteRetryAfter?(status: number, ms: number): void;
}

/** Where an HTTP request keeps its `Inbound`, for code that cannot trust the async context. */
export const INBOUND = Symbol.for('nestjs-ballast.inbound');

export interface HasInbound {
  [INBOUND]?: Inbound;
}
