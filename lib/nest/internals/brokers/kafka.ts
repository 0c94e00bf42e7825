import {
  consume,
  DONE,
  MAX_WAIT_MS,
  type Message,
  type Outcome,
} from '../../../consumers/consume.js';
import type { Consumers } from '../../../consumers/consumers.js';
import { deadLetterName, errorCodeOf } from '../../../consumers/dead-letter.js';
import { Interruption } from '../../../consumers/interruption.js';
import { now } from '../../../core/clock.js';
import { explain } from '../../../support/logging/log.js';
import { Repeater, withinMs } from '../../../support/time/repeater.js';
import { isObject } from '../../../util/objects.js';
import { type Arrival, precede, type Server, wrapHandlers } from './server.js';

interface KafkaRecord {
  readonly key: Buffer | null;
  readonly value: Buffer | null;
  readonly headers?: Readonly<Record<string, unknown>>;
  readonly offset: string;
}

/** What kafkajs gives to `eachMessage`. */
interface Payload {
  readonly topic: string;
  readonly partition: number;
  readonly message: KafkaRecord;
  readonly heartbeat: () => Promise<void>;
}

interface Consumer {
  stop(): Promise<void>;
  commitOffsets(offsets: { topic: string; partition: number; offset: string }[]): Promise<void>;
}

export interface KafkaServer extends Server {
  readonly consumer: Consumer | null;
  readonly options: {
    readonly consumer?: { readonly heartbeatInterval?: number };
    readonly run?: { readonly autoCommit?: boolean };
  };
  handleMessage(payload: Payload): Promise<unknown>;
}

interface Context {
  getHeartbeat(): Payload['heartbeat'];
  getConsumer(): Consumer;
  getProducer(): { send(record: object): Promise<unknown> };
}

const ORIGIN = 'x-original-topic';
const LONGEST_BEAT_MS = 1000;
/** How long the partition waits for a method that has timed out, and goes on. */
const ABANDONED_MS = 30_000;
const REBALANCES: unknown[] = [
  'REBALANCE_IN_PROGRESS',
  'NOT_COORDINATOR_FOR_GROUP',
  'ILLEGAL_GENERATION',
  'UNKNOWN_MEMBER_ID',
];

/** A message that waits holds up its partition, which keeps the order, while the consumer stays in its group. */
export class KafkaConsumer {
  /** Nest's context has the message only as parsed, but kafkajs makes a `heartbeat` for each. */
  private readonly payloads = new WeakMap<object, Payload>();

  constructor(
    private readonly server: KafkaServer,
    private readonly consumers: Consumers,
  ) {
    precede(server, 'handleMessage', (payload: Payload) => {
      const { message, heartbeat } = payload;
      this.payloads.set(heartbeat, {
        ...payload,
        message: { ...message, headers: { ...message.headers } },
      });
    });
    // It resolves after a fetch that may wait for seconds, and Nest's own close waits for that.
    consumers.add(() => void server.consumer?.stop().catch(() => undefined));
    wrapHandlers<Context>(server, (arrival) => this.consume(arrival));
  }

  private async consume(arrival: Arrival<Context>): Promise<Outcome> {
    const payload = this.payloads.get(arrival.context.getHeartbeat());
    if (!payload) return arrival.handle();
    // A pattern that matches its own dead letters would pass them round for ever.
    const isOwnDeadLetter =
      ORIGIN in (payload.message.headers ?? {}) &&
      !this.server.getHandlers().has(payload.topic) &&
      payload.topic === deadLetterName(String(payload.message.headers?.[ORIGIN]), arrival.autoAck);
    if (isOwnDeadLetter && !arrival.isRequest) return DONE;

    const rebalance = new Interruption();
    const seen: { error?: unknown; tryBeganAt?: number } = {};
    const everyMs = Math.min(
      LONGEST_BEAT_MS,
      this.server.options.consumer?.heartbeatInterval ?? Infinity,
    );
    const beats = new Repeater(everyMs, async () => {
      // A handler that hangs must lose its partition in the end.
      if (now() - (seen.tryBeganAt ?? Infinity) > MAX_WAIT_MS) return;
      await payload.heartbeat().catch((error: unknown) => {
        if (!isObject(error) || !REBALANCES.includes(error.type)) return;
        seen.error = error;
        rebalance.fire();
      });
    });
    const handle = (): Promise<Outcome> => {
      seen.tryBeganAt = now();
      return arrival.handle().finally(() => (seen.tryBeganAt = undefined));
    };
    // Only a failure keeps kafkajs from committing the offset. Its own error makes it join again.
    const giveBack = (): Outcome => ({
      failed: true,
      error:
        seen.error ??
        new Error('The consumer is stopping, so the message is left for the next one'),
    });
    beats.schedule();
    try {
      return await consume(
        this.consumers,
        { ...this.messageOf(arrival, payload, rebalance), giveBack },
        handle,
      );
    } finally {
      await beats.stop();
    }
  }

  private messageOf(
    { context, source, autoAck, isRequest }: Arrival<Context>,
    { topic, partition, message }: Payload,
    rebalance: Interruption,
  ): Omit<Message, 'giveBack'> {
    const { consumers, server } = this;
    const { key, value, offset } = message;
    const ack = async (): Promise<void> => {
      if (server.options.run?.autoCommit !== false) return;
      await context
        .getConsumer()
        .commitOffsets([{ topic, partition, offset: String(BigInt(offset) + 1n) }]);
    };
    const deadLetter = async (error: unknown): Promise<Outcome> => {
      const headers = {
        ...message.headers,
        'x-error-code': errorCodeOf(error),
        [ORIGIN]: topic,
        'x-original-partition': String(partition),
        'x-original-offset': offset,
      };
      try {
        const record = {
          topic: deadLetterName(topic, autoAck),
          messages: [{ key, value, headers }],
        };
        if (autoAck?.deadLetter !== false) await context.getProducer().send(record);
      } catch (problem) {
        if (autoAck) throw problem;
        // Nobody was asked to make that topic, and the message stays in its own.
        const place = `${topic}, partition ${partition}, offset ${offset}`;
        consumers.services.log.stateChange(
          `The message at ${place}`,
          'warn',
          `is skipped, as it could not be dead-lettered: ${explain(problem)}`,
        );
      }
      await ack();
      return DONE;
    };
    return {
      source,
      autoAck,
      redelivery: isRequest ? 'reply' : 'possible',
      interruptions: [consumers.stopping, rebalance],
      maxWaitMs: Infinity,
      isSettled: false,
      ack,
      deadLetter,
      afterFailure: ({ running }) => withinMs(ABANDONED_MS, Promise.all(running)),
    };
  }
}
