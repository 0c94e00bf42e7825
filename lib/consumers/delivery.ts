import { AsyncLocalStorage } from 'node:async_hooks';
import type { ResilienceError } from '../classify/errors.js';
import { now } from '../core/clock.js';
import type { ApplicationServices } from '../context/services.js';
import { processWide } from '../util/process-wide.js';
import type { MessageEvent } from './events.js';
import type { Interruption } from './interruption.js';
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
}

const deliveries = processWide('deliveries', () => new AsyncLocalStorage<Delivery>());

/** The message that this code runs for, on a transport that has consumers. */
export function currentDelivery(): Delivery | undefined {
  const delivery = deliveries.getStore();
  return delivery?.isOver === false ? delivery : undefined;
}

/** One message, from its arrival until it is settled or given back. */
export class Delivery {
  isOver = false;
  readonly arrivedAt = now();
  /** What the latest try threw, before any exception filter changed it. */
  thrown: { readonly error: unknown } | undefined;
  /** Set if the handler has a pipeline: whether its method began in the latest try. */
  handlerRan: (() => boolean) | undefined;
  /** Whether a fallback or a replay answered in the handler's place. */
  wasAnsweredByUs = false;
  /** Settles when the handler's method does, which after a timeout is later than its call. */
  handlerEnded: Promise<unknown> | undefined;
  /** Whether the latest try was a half-open breaker's probe, and failed. */
  wasProbe = false;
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

  /** Runs one try of the handler. */
  run<T>(handle: () => T): T {
    this.thrown = this.handlerRan = undefined;
    this.wasAnsweredByUs = this.wasProbe = false;
    return deliveries.run(this, handle);
  }

  /** A place in line, for one call or for the whole handler. */
  ticketFor(source: string): Ticket {
    let lineId: string | undefined;
    return {
      wait: (refusal, signal) => {
        if (this.room.size >= MAX_WAITING || !this.mayWait) return Promise.resolve(false);
        if (!this.hasWaited) this.emit({ type: 'message-deferred', error: refusal });
        this.hasWaited = true;
        const id = JSON.stringify([source, refusal.code, refusal.policy, this.partition]);
        const isReturning = id === lineId;
        lineId = id;
        return this.waitFor(
          (admit) => this.room.join(id, source, refusal, isReturning, admit),
          signal,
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
    signal?: AbortSignal,
    limitMs = this.leftMs,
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
  wait(refusal: ResilienceError, signal?: AbortSignal): Promise<boolean>;
  /** Says that a try has ended without a refusal. */
  passed(): void;
}

type DistributiveOmit<T, Key extends string> = T extends unknown ? Omit<T, Key> : never;
