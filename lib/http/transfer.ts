import { finished } from 'node:stream';
import { abortError } from '../classify/errors.js';
import { follow } from '../core/caller-signal.js';
import { Scope } from '../core/scope.js';
import type { OutgoingRequest } from './outgoing-request.js';

const DISCARDED = { reason: abortError('The response was discarded') };

/** A body that arrived in full and is never read does not finish. */
const droppedBodies = new FinalizationRegistry<() => void>((release) => {
  release();
});

/**
 * One attempt's request and response body. Its scope outlives the attempt and passes to whatever
 * encloses the call, so a body is still cut when its reader's own call is.
 */
export class Transfer {
  private readonly scope: Scope;
  response: Response | undefined;

  constructor(
    parent: Scope | undefined,
    /** Counts retries, but not hedges. */
    readonly round: number,
  ) {
    this.scope = new Scope(parent);
  }

  get signal(): AbortSignal {
    return this.scope.signal;
  }

  /** Frees the connection, if the body is still arriving. */
  discard(): void {
    this.scope.cancel(DISCARDED);
  }

  /** The function that it returns fails the body, and does not keep the response alive. */
  get cut(): (reason: unknown) => void {
    const { scope } = this;
    return (reason) => {
      scope.cancel({ reason });
    };
  }

  /** Keeps the caller's signal in force until the body is read, cancelled or collected. */
  handOver(outgoing: OutgoingRequest): void {
    const body = this.response?.body;
    if (body) watchBody(body, this.scope, outgoing);
    else this.scope.end();
  }
}

/** Apart from `Transfer`, so that its callback does not keep an unread response alive. */
function watchBody(
  body: ReadableStream,
  scope: Scope,
  { signal, original }: OutgoingRequest,
): void {
  const unfollow = signal && follow(signal, scope);
  // A Request stops following the signal that it was made with once it is collected.
  const kept = new Set([original]);
  const release = (): void => {
    unfollow?.();
    scope.end();
    kept.clear();
  };
  droppedBodies.register(body, release);
  // Node accepts a web stream here, without locking it; its types do not say so.
  finished(body as unknown as NodeJS.ReadableStream, release);
}
