import type { ExecutionContext, Type } from '@nestjs/common';
import type { AnyFunction } from './types.js';

/** The request or message that is being served, as far as policies need to know it. */
export interface Inbound {
  /** What the user's `scope(request)` receives. */
  readonly request: unknown;
  /** What is asked for, such as `GET /home?page=2`. */
  readonly target: string;
  header(name: string): string | undefined;
  /** What was sent with it. Throws if some of that, such as an upload, cannot be seen. */
  payload(): unknown;
  executionContext(controller: Type, handler: AnyFunction): ExecutionContext;

  /** Called before each outermost decorated call. True if that call is the one that answers. */
  enter(isHandler: boolean): boolean;
  noteDegraded(label: string): void;
  noteRetriesSpent(): void;
  noteRetryAfter(status: number, ms: number): void;
}
