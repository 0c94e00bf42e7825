import { unwrapped } from '../../../classify/classify.js';
import { isResilienceError } from '../../../classify/errors.js';
import {
  consume,
  consumeOnce,
  DONE,
  MAX_WAIT_MS,
  type Message,
  type Outcome,
} from '../../../consumers/consume.js';
import type { Consumers } from '../../../consumers/consumers.js';
import { deadLetterName, errorCodeOf } from '../../../consumers/dead-letter.js';
import { ignore } from '../../../util/objects.js';
import { type AmqpMessage, type Channel, WatchedChannel } from './rabbitmq-channel.js';
import { type Arrival, precede, type Server, wrapHandlers } from './server.js';

interface ConfirmChannel {
  on(event: 'error', listener: () => void): unknown;
  assertQueue(queue: string, options: object): Promise<unknown>;
  checkQueue(queue: string): Promise<unknown>;
  sendToQueue(queue: string, content: Buffer, options: object): unknown;
  waitForConfirms(): Promise<unknown>;
  close(): Promise<unknown>;
}

export interface RabbitServer extends Server {
  readonly noAck: boolean;
  readonly queue: string;
  readonly queueOptions: { readonly deadLetterExchange?: string; readonly arguments?: object };
  readonly options: { readonly nackOnInternalError?: boolean };
  setupChannel(channel: Channel, callback: () => void): Promise<unknown>;
  handleMessage(message: AmqpMessage | null, channel: Channel): Promise<unknown>;
  unwrap(): { readonly connection?: { createConfirmChannel(): Promise<ConfirmChannel> } };
}

interface Context {
  getMessage(): AmqpMessage;
  getChannelRef(): Channel;
}

/** Keeps the messages of one queue from being lost, stuck or settled twice. */
export class RabbitConsumer {
  private readonly channels = new Map<Channel, WatchedChannel>();
  private copying: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly server: RabbitServer,
    private readonly consumers: Consumers,
  ) {
    const setUp = server.setupChannel.bind(server);
    // Nest sets a channel up again after each reconnection.
    server.setupChannel = async (channel, callback) => {
      if (consumers.stopping.hasFired) return;
      this.watch(channel);
      await setUp(channel, callback);
    };
    precede(server, 'handleMessage', (message: AmqpMessage | null, channel: Channel) => {
      if (message && !server.noAck) this.watch(channel).add(message);
    });
    consumers.add(() =>
      Promise.all([...this.channels.values()].map((channel) => channel.cancel())),
    );
    wrapHandlers<Context>(server, (arrival) => this.consume(arrival));
  }

  private consume(arrival: Arrival<Context>): Promise<Outcome> {
    const { consumers, server } = this;
    const { source, isRequest, handle } = arrival;
    if (!server.noAck) return consume(consumers, this.messageOf(arrival), handle);
    return consumeOnce(consumers, { source, isRequest }, handle);
  }

  private messageOf({ context, source, autoAck, isRequest }: Arrival<Context>): Message {
    const { consumers, server } = this;
    const message = context.getMessage();
    const channel = this.watch(context.getChannelRef());
    // A method that ends late has done its work, whatever we have done with its message.
    let isRejectedByHandler = true;
    const settle = (how: 'ack' | 'reject' | 'requeue'): void => {
      isRejectedByHandler &&= channel.isRejected(message);
      channel.settle(message, how);
    };
    return {
      source,
      autoAck,
      redelivery: isRequest ? 'reply' : 'possible',
      interruptions: [consumers.stopping, channel.closed],
      maxWaitMs: MAX_WAIT_MS,
      get isSettled() {
        return channel.isSettled(message) || channel.closed.hasFired;
      },
      get isRejected() {
        return isRejectedByHandler && channel.isRejected(message);
      },
      ack: () => {
        settle('ack');
      },
      deadLetter: async (error) => {
        const { deadLetter = !this.hasDeadLetterExchange } = autoAck ?? {};
        if (deadLetter) await this.copy(message, deadLetterName(server.queue, autoAck), error);
        // A policy may give the queue a route that cannot be seen from here.
        settle(typeof deadLetter === 'string' ? 'ack' : 'reject');
        return DONE;
      },
      giveBack: async () => {
        // Or it would come straight back.
        if (consumers.stopping.hasFired) await channel.cancel();
        settle('requeue');
        return DONE;
      },
      leave: (error) => {
        // Nest rejects only the errors that its own filter has answered.
        if (server.options.nackOnInternalError && isResilienceError(unwrapped(error)))
          settle('reject');
      },
    };
  }

  private get hasDeadLetterExchange(): boolean {
    const { deadLetterExchange, arguments: given = {} } = this.server.queueOptions;
    return deadLetterExchange !== undefined || 'x-dead-letter-exchange' in given;
  }

  private watch(channel: Channel): WatchedChannel {
    let watched = this.channels.get(channel);
    if (!watched) {
      this.channels.set(channel, (watched = new WatchedChannel(channel)));
      watched.closed.add(() => this.channels.delete(channel));
    }
    return watched;
  }

  /** One at a time, since each takes a channel. */
  private copy(
    { content, fields, properties }: AmqpMessage,
    queue: string,
    error: unknown,
  ): Promise<unknown> {
    const headers = {
      ...properties.headers,
      'x-error-code': errorCodeOf(error),
      'x-original-exchange': fields.exchange,
      'x-original-routing-key': fields.routingKey,
    };
    // The broker would expire the copy, refuse another user's id, and send it on to those in CC.
    const options = {
      ...properties,
      headers: { ...headers, CC: undefined },
      persistent: true,
      expiration: undefined,
      userId: undefined,
    };
    const send = async (): Promise<void> => {
      // Declaring a queue that exists with other settings is an error.
      await this.onOwnChannel((channel) => channel.checkQueue(queue)).catch(() =>
        this.onOwnChannel((channel) => channel.assertQueue(queue, { durable: true })),
      );
      await this.onOwnChannel((channel) => {
        channel.sendToQueue(queue, content, options);
        return channel.waitForConfirms();
      });
    };
    return (this.copying = this.copying.then(send, send));
  }

  /** An error closes the channel that it happens on, which must not be the consumer's. */
  private async onOwnChannel(work: (channel: ConfirmChannel) => Promise<unknown>): Promise<void> {
    const channel = await this.server.unwrap().connection?.createConfirmChannel();
    if (!channel) throw new Error('RabbitMQ is not connected');
    channel.on('error', ignore);
    await work(channel).finally(() => channel.close().catch(ignore));
  }
}
