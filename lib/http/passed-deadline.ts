import { invocationOf } from '../context/context-scope.js';
import { nodeOf } from '../core/call.js';
import { now } from '../core/clock.js';
import type { Call } from '../core/contract.js';
import { parseTimeoutHeader } from '../nest/transports/http/watch-client.js';

const HEADER = 'x-request-timeout-ms';
/** A server may give up this long before a deadline that it sees it cannot meet. */
const EARLY_SURRENDER_MS = 1000;

/** The time that one attempt tells the server it has. */
export class PassedDeadline {
  private sentMs = Infinity;
  private sentAt = 0;
  private isClients = false;

  constructor(private readonly call: Call) {}

  /** A value that the caller wrote, or forwarded from its own client, is only ever shortened. */
  readonly stamp = (headers: Headers): void => {
    const { scope, remainingMs } = nodeOf(this.call);
    const givenMs = parseTimeoutHeader(headers.get(HEADER));
    // Rounded up, so that our own timer is the first to fire. 0 would mean none.
    this.sentMs = Math.max(1, Math.ceil(Math.min(remainingMs, givenMs)));
    this.sentAt = now();
    if (this.sentMs === Infinity) return;
    const clients = invocationOf(this.call).inbound?.client?.deadline ?? Infinity;
    this.isClients = givenMs < remainingMs || (clients < Infinity && clients === scope?.deadline);
    headers.set(HEADER, String(this.sentMs));
  };

  /** Whether this response only says that our client left the server too little time. */
  explains({ status }: Response): boolean {
    if (status !== 504 || !this.isClients) return false;
    const leftMs = this.sentMs - (now() - this.sentAt);
    return leftMs <= Math.max(EARLY_SURRENDER_MS, this.sentMs / 2);
  }
}
