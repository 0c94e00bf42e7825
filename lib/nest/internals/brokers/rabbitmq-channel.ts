import { Interruption } from '../../../consumers/interruption.js';
import { guarded } from '../../../util/objects.js';

export interface AmqpMessage {
  readonly content: Buffer;
  readonly fields: {
    readonly deliveryTag: number;
    readonly exchange: string;
    readonly routingKey: string;
  };
  readonly properties: { readonly headers?: object };
}

/** A channel of amqplib. */
export interface Channel {
  /** Its consumers, by their tags. */
  readonly consumers: Map<string, unknown>;
  ack(message: AmqpMessage, allUpTo?: boolean): void;
  nack(message: AmqpMessage, allUpTo?: boolean, requeue?: boolean): void;
  reject(message: AmqpMessage, requeue?: boolean): void;
  ackAll(): void;
  nackAll(requeue?: boolean): void;
  cancel(consumerTag: string): Promise<unknown>;
  once(event: 'close', listener: () => void): unknown;
}

/** Knows which messages of a channel are settled. The broker closes a channel that settles one twice. */
export class WatchedChannel {
  readonly closed = new Interruption();
  /** The messages that have arrived, until they are settled. */
  private readonly open = new Set<number>();
  private readonly known = new WeakSet<object>();
  /** Those that were settled without an acknowledgement. */
  private readonly rejected = new WeakSet<object>();
  private cancelling: Promise<unknown> | undefined;

  constructor(private readonly channel: Channel) {
    channel.once('close', () => {
      this.closed.fire();
    });
    for (const method of ['ack', 'nack', 'reject'] as const) {
      const settle = channel[method].bind(channel) as (
        message: AmqpMessage,
        ...flags: unknown[]
      ) => void;
      channel[method] = (message: AmqpMessage, ...flags: unknown[]) => {
        if (this.isSettled(message)) return;
        settle(message, ...flags);
        const { deliveryTag } = message.fields;
        this.open.delete(deliveryTag);
        if (method !== 'ack') this.rejected.add(message.fields);
        if (method !== 'reject' && flags[0]) this.closeUpTo(deliveryTag);
      };
    }
    for (const method of ['ackAll', 'nackAll'] as const) {
      const settleAll = channel[method].bind(channel) as (requeue?: boolean) => void;
      channel[method] = (requeue?: boolean) => {
        settleAll(requeue);
        this.open.clear();
      };
    }
  }

  add(message: AmqpMessage): void {
    this.known.add(message.fields);
    this.open.add(message.fields.deliveryTag);
  }

  isSettled({ fields }: AmqpMessage): boolean {
    return this.known.has(fields) && !this.open.has(fields.deliveryTag);
  }

  isRejected({ fields }: AmqpMessage): boolean {
    return this.rejected.has(fields);
  }

  /** On a channel that has closed, the broker has taken the message back already. */
  settle(message: AmqpMessage, how: 'ack' | 'reject' | 'requeue'): void {
    guarded(() => {
      if (how === 'ack') this.channel.ack(message);
      else this.channel.nack(message, false, how === 'requeue');
    });
  }

  /** Tells the broker to send no more. */
  cancel(): Promise<unknown> {
    const { channel } = this;
    return (this.cancelling ??= Promise.allSettled(
      [...channel.consumers.keys()].map(async (tag) => channel.cancel(tag)),
    ));
  }

  private closeUpTo(last: number): void {
    for (const tag of this.open) {
      if (tag > last) return;
      this.open.delete(tag);
    }
  }
}
