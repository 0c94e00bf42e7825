import type { ExecutionContext } from '@nestjs/common';
import type { Client } from '../../../context/client.js';
import { requestScope } from '../../../context/context-scope.js';
import type { Inbound } from '../../../context/inbound.js';
import type { Scope } from '../../../core/scope.js';
import { DegradedLabels } from '../degraded-labels.js';

/** One message. It is no route: it has no headers, and its handler's arguments say what it is. */
export class MessageInbound implements Inbound {
  readonly scope: Scope = requestScope(this);
  readonly isMessage = true;
  client: Client | undefined;
  protected readonly labels = new DegradedLabels();
  private answered = false;

  constructor(private readonly context: ExecutionContext) {}

  /** What Nest injects as `REQUEST` on this transport: a socket, a job, or a message's parts. */
  get request(): unknown {
    const [first, second] = this.context.getArgs<unknown[]>();
    return this.context.getType() === 'rpc' ? { data: first, context: second } : first;
  }

  get target(): string {
    return this.context.getHandler().name;
  }

  get degradations(): string[] {
    return this.labels.all;
  }

  header(): undefined {
    return undefined;
  }

  headerNames(): string[] {
    return [];
  }

  payload(): unknown {
    return this.context.getArgByIndex(this.context.getType() === 'ws' ? 1 : 0);
  }

  executionContext(): ExecutionContext {
    return this.context;
  }

  enter(isHandler: boolean): boolean {
    if (!isHandler || this.answered) return false;
    return (this.answered = true);
  }

  noteDegraded(label: string): void {
    this.labels.add(label);
  }

  /** Only gRPC has a place for the labels. */
  beforeReply?(): void;

  close(): void {
    this.scope.end();
  }
}
