import { ownErrorIn } from '../classify/classify.js';
import { now } from '../core/clock.js';
import { backoffMs } from '../support/time/backoff.js';
import type { AutoAckSettings } from './auto-ack.options.js';
import type { Consumers } from './consumers.js';
import { Delivery, type Terms } from './delivery.js';
import { refusalIn } from './refusal.js';

/** How long a message is kept waiting before it goes back. RabbitMQ closes a channel after 30 minutes. */
export const MAX_WAIT_MS = 600_000;
const DEAD_LETTER_RETRY_MS = 5000;

/** How one try of the handler ended, as its transport would have seen it. */
export type Outcome =
  | { readonly failed: false; readonly value: unknown }
  | { readonly failed: true; readonly error: unknown };

/** A message on a transport that can deliver it again. Each method gives what the transport is to see. */
export interface Message extends Terms {
  readonly autoAck: AutoAckSettings | undefined;
  /** Whether its handler has acknowledged or rejected it. */
  readonly isSettled: boolean;
  /** How many earlier deliveries have failed, where the broker counts them. */
  readonly earlierAttempts?: number;
  ack(): unknown;
  /** Rejects if the message is not safely where dead letters go. */
  deadLetter(error: unknown, outcome: Outcome): Outcome | Promise<Outcome>;
  /** Leaves it to a later delivery, here or elsewhere, and uses up no attempt. */
  giveBack(outcome: Outcome): Outcome | Promise<Outcome>;
  /** Hears of a failure that is the handler's own to settle. */
  leave?(error: unknown): void;
  /** Has the broker bring it back after a while. Default: it waits here. */
  postpone?(delayMs: number, outcome: Outcome): Promise<Outcome>;
  /** Is awaited after each try that failed. */
  afterFailure?(delivery: Delivery): Promise<unknown>;
}

export const DONE: Outcome = { failed: false, value: undefined };

/** Counts a message as running work until `handle` has ended. */
export async function deliver<T>(
  { room, services }: Consumers,
  terms: Terms,
  handle: (delivery: Delivery) => Promise<T>,
): Promise<T> {
  const delivery = new Delivery(terms, room, services);
  services.workBegan();
  try {
    return await handle(delivery);
  } finally {
    delivery.isOver = true;
    services.workEnded();
  }
}

/** For a message that its transport has forgotten. Its calls wait for their turns by themselves. */
export function consumeOnce(
  consumers: Consumers,
  { source, isRequest }: { readonly source: string; readonly isRequest: boolean },
  handle: () => Promise<Outcome>,
): Promise<Outcome> {
  const redelivery = isRequest ? 'reply' : 'never';
  const terms = {
    source,
    redelivery,
    interruptions: [consumers.closing],
    maxWaitMs: Infinity,
  } as const;
  return deliver(consumers, terms, async (delivery) => {
    const outcome = await delivery.run(handle);
    const error = delivery.thrown?.error;
    if (!isRequest && refusalIn(error)) delivery.emit({ type: 'message-dropped', error });
    return outcome;
  });
}

/** Runs the handler until the message is settled, given back or left to the handler. */
export function consume(
  consumers: Consumers,
  message: Message,
  handle: () => Promise<Outcome>,
): Promise<Outcome> {
  return deliver(consumers, message, async (delivery) => {
    // A request that has arrived is still answered.
    if (consumers.stopping.hasFired && message.redelivery !== 'reply')
      return message.giveBack(DONE);
    return new Consumption(delivery, message, handle).run();
  });
}

class Consumption {
  private failures: number;
  private previousDelayMs: number | undefined;

  constructor(
    private readonly delivery: Delivery,
    private readonly message: Message,
    private readonly handle: () => Promise<Outcome>,
  ) {
    this.failures = message.earlierAttempts ?? 0;
  }

  async run(): Promise<Outcome> {
    const { delivery, message } = this;
    const ticket = delivery.ticketFor(`${message.source} message`);
    for (;;) {
      const outcome = await delivery.run(this.handle);
      // A filter that has only logged a failure has not made it a success.
      const failure = delivery.thrown ?? (outcome.failed ? outcome : undefined);
      const refusal = refusalIn(failure?.error);
      if (!refusal) ticket.passed();
      if (failure ?? delivery.wasAnsweredByUs) await message.afterFailure?.(delivery);
      if (message.isSettled) return outcome;
      if (!failure) {
        if (message.autoAck ?? delivery.wasAnsweredByUs) await message.ack();
        return outcome;
      }
      if (message.redelivery === 'reply') return this.afterReply(failure.error, outcome);

      const last = refusal
        ? !(await ticket.wait(refusal)) && (await message.giveBack(outcome))
        : await this.afterFailure(failure.error, outcome);
      if (last) return last;
    }
  }

  /** Its caller is told of the failure, and decides whether to ask again. */
  private async afterReply(error: unknown, outcome: Outcome): Promise<Outcome> {
    const { delivery, message } = this;
    if (message.autoAck ?? delivery.handlerRan?.() === false) await message.ack();
    else message.leave?.(error);
    return outcome;
  }

  /** Gives nothing if the handler is to run again. */
  private async afterFailure(error: unknown, outcome: Outcome): Promise<Outcome | undefined> {
    const { delivery, message } = this;
    const { services } = delivery;
    const { autoAck } = message;
    const kind = services.recognise(error) ?? 'transient';
    // A probe tests the dependency, so its failure says nothing of the message.
    const isProbe =
      delivery.wasProbe && kind === 'transient' && now() < delivery.arrivedAt + MAX_WAIT_MS;
    if (isProbe && (autoAck ?? !services.isUncertain(error))) return undefined;

    if (!autoAck) {
      const isOurs =
        delivery.handlerRan?.() === false || ownErrorIn(error)?.code.startsWith('IDEMPOTENCY_');
      if (isOurs && kind !== 'cancelled') return this.deadLetter(error, outcome);
      message.leave?.(error);
      return outcome;
    }
    const attempt = ++this.failures;
    if (kind === 'permanent' || kind === 'bug' || attempt >= autoAck.attempts) {
      return this.deadLetter(error, outcome);
    }
    const delayMs = (this.previousDelayMs = backoffMs(
      autoAck.backoff,
      attempt,
      this.previousDelayMs,
      Math.random,
    ));
    delivery.emit({ type: 'message-retried', attempt, delayMs, error });
    if (message.postpone) return message.postpone(delayMs, outcome);
    return (await delivery.sleep(delayMs)) ? undefined : message.giveBack(outcome);
  }

  private async deadLetter(error: unknown, outcome: Outcome): Promise<Outcome> {
    const { delivery, message } = this;
    for (;;) {
      try {
        const last = await message.deadLetter(error, outcome);
        delivery.emit({ type: 'message-dead-lettered', error });
        return last;
      } catch (problem) {
        delivery.services.log.fault(
          `${message.source}: a message could not be dead-lettered`,
          problem,
        );
        if (!delivery.mayWait || !(await delivery.sleep(DEAD_LETTER_RETRY_MS)))
          return message.giveBack(outcome);
      }
    }
  }
}
