import { AsyncLocalStorage } from 'node:async_hooks';
import type { ResilienceError } from '../classify/errors.js';
import { now } from '../core/clock.js';
import type { ApplicationServices } from '../context/services.js';
import { processWide } from '../util/process-wide.js';
import type { AutoAckSettings } from './auto-ack.options.js';
import type { MessageEvent } from './events.js';
import { Interruption } from './interruption.js';
import { MAX_WAITING, type WaitingRoom } from './waiting-room.js';
import './events.js';

/** A transport's terms for one message. */
export interface Terms {
  /** Names its handler, pattern or queue. */
  readonly source: string;
  /** `never`: the transport has forgotten it. `reply`: a caller waits, and gets any refusal. */
  readonly redelivery: 'possible' | 'never' | 'reply';
  /** What makes it pointless to wait any longer. */
  readonly interruptions: readonly Interruption[];
  /** How long it may be kept from its broker. */
  readonly maxWaitMs: number;
  readonly autoAck?: AutoAckSettings;
  /** Whether its handler has rejected it, so that the work is not done. */
  readonly isRejected?: boolean;
}

const tries = processWide('tries', () => new AsyncLocalStorage<Try>());

/** The try of a message's handler that this code runs in, on a transport that has consumers. */
export function currentTry(): Try | undefined {
  const current = tries.getStore();
  return current?.delivery.isOver === false ? current : undefined;
}

/** One pass of a message through its guards, interceptors, handler and filters. */
export class Try {
  /** What it threw, before any exception filter changed it. */
  thrown: { readonly error: unknown } | undefined;
  /** Set if the handler has a pipeline: whether its method has begun. */
  handlerRan: (() => boolean) | undefined;
  /** Whether the handler's call has yet to settle. */
  isHandlerPending = false;
  /** Whether a fallback or a replay answered in the handler's place. */
  wasAnsweredByUs = false;
  /** Whether it was a half-open breaker's probe, and failed. */
  wasProbe = false;
  /** How many of its calls were turned away, and have not had their turns. */
  turnsMissed = 0;
  /** Its decorated methods that are running, which after a timeout outlast their calls. */
  readonly running = new Set<Promise<unknown>>();
  readonly end = new Interruption();

  constructor(readonly delivery: Delivery) {}

  /** Whether the handler may be run again, or the message given back, after a refusal. */
  get mayRepeat(): boolean {
    const { redelivery, autoAck } = this.delivery.terms;
    return redelivery === 'possible' && (autoAck !== undefined || this.handlerRan?.() === false);
  }

  async run<T>(handle: () => Promise<T>): Promise<T> {
    try {
      return await tries.run(this, handle);
    } finally {
      // What cannot come again keeps its place in line.
      if (this.delivery.terms.redelivery === 'possible') this.end.fire();
    }
  }
}

/** One message, from its arrival until it is settled or given back. */
export class Delivery {
  isOver = false;
  readonly arrivedAt = now();
  partition: string | undefined;
  private hasWaited = false;

  constructor(
    readonly terms: Terms,
    private readonly room: WaitingRoom,
    readonly services: ApplicationServices,
  ) {}

  get mayWait(): boolean {
    const { redelivery, interruptions } = this.terms;
    return redelivery !== 'reply' && !interruptions.some((it) => it.hasFired) && this.leftMs > 0;
  }

  /** A place in line, for one call or for the whole handler. */
  ticketFor(source: string): Ticket {
    let lineId: string | undefined;
    return {
      wait: (refusal, signal, limitMs = Infinity) => {
        if (this.room.size >= MAX_WAITING || !this.mayWait) return Promise.resolve(false);
        if (!this.hasWaited) this.emit({ type: 'message-deferred', error: refusal });
        this.hasWaited = true;
        const id = JSON.stringify([source, refusal.code, refusal.policy, this.partition]);
        const isReturning = id === lineId;
        lineId = id;
        return this.waitFor(
          (admit) => this.room.join(id, source, refusal, isReturning, admit),
          signal,
          Math.min(limitMs, this.leftMs),
        );
      },
      passed: () => {
        this.room.passed(source, lineId);
      },
    };
  }

  /** False if it was interrupted. */
  sleep(ms: number): Promise<boolean> {
    return this.waitFor(
      (wake) => {
        const timer = setTimeout(wake, ms);
        return () => {
          clearTimeout(timer);
        };
      },
      undefined,
      Infinity,
    );
  }

  emit(event: DistributiveOmit<MessageEvent, 'policy'>): void {
    this.services.emit({ ...event, policy: this.terms.source });
  }

  private get leftMs(): number {
    return this.arrivedAt + this.terms.maxWaitMs - now();
  }

  private waitFor(
    start: (wake: () => void) => () => void,
    signal: AbortSignal | undefined,
    limitMs: number,
  ): Promise<boolean> {
    const { interruptions } = this.terms;
    if (signal?.aborted || interruptions.some((it) => it.hasFired)) return Promise.resolve(false);
    return new Promise((resolve) => {
      const end = (isTurn: boolean) => (): void => {
        for (const stop of stops.splice(0)) stop();
        resolve(isTurn);
      };
      const giveUp = end(false);
      const timer = Number.isFinite(limitMs) ? setTimeout(giveUp, limitMs) : undefined;
      signal?.addEventListener('abort', giveUp);
      const stopWatching = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', giveUp);
      };
      const stops = [start(end(true)), stopWatching, ...interruptions.map((it) => it.add(giveUp))];
    });
  }
}

export interface Ticket {
  /** Resolves with true when it is time to try again, and with false if it may wait no longer. */
  wait(refusal: ResilienceError, signal?: AbortSignal, limitMs?: number): Promise<boolean>;
  /** Says that a try has ended without a refusal. */
  passed(): void;
}

type DistributiveOmit<T, Key extends string> = T extends unknown ? Omit<T, Key> : never;
