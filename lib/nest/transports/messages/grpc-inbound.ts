import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { abortError, ResilienceTimeoutError } from '../../../classify/errors.js';
import { Client } from '../../../context/client.js';
import { now } from '../../../core/clock.js';
import { isObject } from '../../../util/objects.js';
import { MessageInbound } from './message-inbound.js';

interface Metadata {
  set(key: string, value: string): void;
}

/** Part of grpc-js's `ServerSurfaceCall`. */
export interface GrpcCall {
  readonly cancelled: boolean;
  readonly metadata: Metadata;
  getDeadline(): Date | number;
  sendMetadata(metadata: Metadata): void;
  on(event: 'cancelled', listener: () => void): unknown;
  off(event: 'cancelled', listener: () => void): unknown;
}

/** A client cancels at its deadline, which we place later by the time that the request took. */
const DEADLINE_SLACK_MS = 50;

/** Calls during which a retry gave up. */
export const exhaustedCalls = new WeakSet<GrpcCall>();

export function grpcCallIn(host: ArgumentsHost): GrpcCall | undefined {
  return host
    .getArgs<unknown[]>()
    .find((it) => isObject(it) && typeof it.getDeadline === 'function') as GrpcCall | undefined;
}

export function metadataFor(call: GrpcCall, entries: Record<string, string | undefined>): Metadata {
  const metadata = new (call.metadata.constructor as new () => Metadata)();
  for (const [key, value] of Object.entries(entries)) {
    if (value !== undefined) metadata.set(key, value);
  }
  return metadata;
}

/** One gRPC call, with its client's deadline and cancellation. */
export class GrpcInbound extends MessageInbound {
  private replied = false;

  constructor(
    context: ExecutionContext,
    private readonly call: GrpcCall,
    followsCaller: boolean,
  ) {
    super(context);
    if (!followsCaller) return;
    const timeoutMs = Math.max(0, Number(call.getDeadline()) - Date.now());
    this.client = new Client(now() + timeoutMs, (cause) =>
      cause === 'deadline'
        ? new ResilienceTimeoutError('request', timeoutMs, true)
        : abortError('The client cancelled the call'),
    );
    // grpc-js keeps the deadline's timer, and reports its end as a cancellation.
    call.on('cancelled', this.cancel);
    if (call.cancelled) this.cancel();
  }

  noteRetriesExhausted(): void {
    exhaustedCalls.add(this.call);
  }

  override beforeReply(): void {
    const degraded = this.replied ? undefined : this.labels.header;
    if (degraded !== undefined) {
      this.call.sendMetadata(metadataFor(this.call, { 'x-degraded': degraded }));
    }
    this.replied = true;
  }

  override close(): void {
    this.call.off('cancelled', this.cancel);
    // Nest's own listener may have come first, and unsubscribed.
    if (this.call.cancelled) this.cancel();
    this.client?.end();
    super.close();
  }

  private readonly cancel = (): void => {
    const { client } = this;
    client?.cancel(client.deadline - now() < DEADLINE_SLACK_MS ? 'deadline' : 'disconnect');
  };
}
