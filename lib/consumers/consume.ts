import { isIdempotencyError, ownErrorIn } from '../classify/classify.js';
import type { ResilienceError } from '../classify/errors.js';
import { now } from '../core/clock.js';
import { backoffMs } from '../support/time/backoff.js';
import type { Consumers } from './consumers.js';
import { Delivery, type Terms, Try } from './delivery.js';
import { refusalIn } from './refusal.js';

/** How long a message is kept waiting before it goes back. RabbitMQ closes a channel after 30 minutes. */
export const MAX_WAIT_MS = 600_000;
const DEAD_LETTER_RETRY_MS = 5000;
const PUT_OFF_MS = 10;
/** A handler may need more at once than a limit ever gives. After this many, its refusals are failures. */
const MAX_RERUNS = 20;

/** How one try of the handler ended, as its transport would have seen it. */
export type Outcome =
  | { readonly failed: false; readonly value: unknown }
  | { readonly failed: true; readonly error: unknown };

/** A message on a transport that can deliver it again. Each method gives what the transport is to see. */
export interface Message extends Terms {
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
  afterFailure?(failed: Try): Promise<unknown>;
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
    const only = new Try(delivery);
    const outcome = await only.run(handle);
    const error = only.thrown?.error;
    const isDropped = refusalIn(error) ?? (only.turnsMissed > 0 && ownErrorIn(error));
    if (!isRequest && isDropped) delivery.emit({ type: 'message-dropped', error });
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
  private reruns = 0;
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
      const latest = new Try(delivery);
      const outcome = await latest.run(this.handle);
      // A filter that has only logged a failure has not made it a success.
      const failure = latest.thrown ?? (outcome.failed ? outcome : undefined);
      const refusal = this.refusalToWaitOut(latest, failure?.error);
      if (!refusal) ticket.passed();
      if (failure ?? latest.wasAnsweredByUs) await message.afterFailure?.(latest);
      if (message.isSettled) return outcome;
      // An interceptor has given up on a handler that was still waiting for its turn.
      if (latest.isHandlerPending && latest.handlerRan?.() === false && latest.mayRepeat) {
        if ((await delivery.sleep(PUT_OFF_MS)) && delivery.mayWait) continue;
        return message.giveBack(outcome);
      }
      if (!failure) {
        if (message.autoAck ?? latest.wasAnsweredByUs) await message.ack();
        return outcome;
      }
      if (message.redelivery === 'reply') return this.afterReply(latest, failure.error, outcome);

      if (refusal) {
        const waitingSince = now();
        if (!(await ticket.wait(refusal))) return message.giveBack(outcome);
        if (latest.handlerRan?.() !== false) this.announce(refusal, now() - waitingSince);
        continue;
      }
      const last = await this.afterFailure(latest, failure.error, outcome);
      if (last) return last;
    }
  }

  private refusalToWaitOut(latest: Try, error: unknown): ResilienceError | undefined {
    const refusal = latest.mayRepeat ? refusalIn(error) : undefined;
    const isByLimit = refusal?.kind === 'shed' && refusal.code !== 'CIRCUIT_OPEN';
    const isRerun = isByLimit && latest.handlerRan?.() !== false;
    return isRerun && ++this.reruns > MAX_RERUNS ? undefined : refusal;
  }

  /** A handler that has begun never runs again in silence. */
  private announce(error: unknown, delayMs: number): void {
    this.delivery.emit({ type: 'message-retried', attempt: this.failures, delayMs, error });
  }

  /** Its caller is told of the failure, and decides whether to ask again. */
  private async afterReply(latest: Try, error: unknown, outcome: Outcome): Promise<Outcome> {
    const { message } = this;
    if (message.autoAck ?? latest.handlerRan?.() === false) await message.ack();
    else message.leave?.(error);
    return outcome;
  }

  /** Gives nothing if the handler is to run again. */
  private async afterFailure(
    latest: Try,
    error: unknown,
    outcome: Outcome,
  ): Promise<Outcome | undefined> {
    const { delivery, message } = this;
    const { autoAck } = message;
    const kind = delivery.services.recognise(error) ?? 'transient';
    if (!autoAck) {
      const isOurs = latest.handlerRan?.() === false || isIdempotencyError(error);
      if (isOurs && kind !== 'cancelled' && !refusalIn(error))
        return this.deadLetter(error, outcome);
      message.leave?.(error);
      return outcome;
    }
    // A probe tests the dependency, so its failure says nothing of the message.
    if (latest.wasProbe && kind === 'transient' && now() < delivery.arrivedAt + MAX_WAIT_MS) {
      this.announce(error, 0);
      return undefined;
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
    this.announce(error, delayMs);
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
