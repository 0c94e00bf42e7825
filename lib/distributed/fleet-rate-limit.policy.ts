import type { Call } from '../core/call.js';
import { LinkedList } from '../core/linked-list.js';
import { named } from '../core/partitions.js';
import type { Next } from '../core/policy.js';
import { queueUp, unlessCancelled, whileClosed } from '../core/wait.js';
import type { Quota } from '../rate-limit/quota.js';
import type { OutboundRateLimitOptions } from '../rate-limit/rate-limit.options.js';
import { OutboundRateLimitPolicy, refuse, waitForTurn } from '../rate-limit/rate-limit.policy.js';
import type { FleetLink } from './fleet-link.js';

/** How long a refusal spares further round trips. A turn that is given back may end it early. */
const TRUST_REFUSAL_MS = 1000;

/** A turn that was missed by more, as in a stall, belongs to a stretch that has passed. */
const MAX_LATE_MS = 25;
/** A process that is always late keeps to its local quota, rather than never start. */
const MAX_BOOKINGS = 5;

/** This instance's part of the fleet's queue for one quota. */
class Line {
  nextTurnAt = 0;
  trustedUntil = 0;
  private readonly waiters = new LinkedList<(due: true) => void>();

  /** Turns come in order but timers need not, so whoever is due lets those ahead go first. */
  join(admit: (due: true) => void, waitMs: number): () => void {
    const place = this.waiters.push(admit);
    const comeDue = (): void => {
      while (place.listed) this.waiters.shift()?.(true);
    };
    const timer = waitMs > 0 ? setTimeout(comeDue, waitMs) : undefined;
    if (!timer) comeDue();
    return () => {
      clearTimeout(timer);
      this.waiters.remove(place);
    };
  }
}

const lines = new WeakMap<Quota, Line>();

/** Books each attempt's turn with the fleet. The local quota takes over when that is out of reach. */
export class FleetRateLimitPolicy extends OutboundRateLimitPolicy {
  constructor(
    options: OutboundRateLimitOptions,
    private readonly link: FleetLink,
  ) {
    super(options);
  }

  protected override guard(quota: Quota, call: Call, next: Next): Promise<unknown> {
    return this.book(quota, call, next, 1);
  }

  /** The fleet remembers every partition, so there is need of room only while it is out of reach. */
  protected override withoutRoom(call: Call, next: Next, partition: string): Promise<unknown> {
    if (!this.link.isUp) return super.withoutRoom(call, next, partition);
    return this.guard(this.states.create(partition), call, next);
  }

  private async book(quota: Quota, call: Call, next: Next, booking: number): Promise<unknown> {
    const { link } = this;
    if (!link.isUp) return super.guard(quota, call, next);
    const { limit, interval, maxWait } = quota.settings;
    const { invocation } = call;
    const askedAt = invocation.now;
    const maxWaitMs = Math.max(0, Math.floor(Math.min(maxWait, call.remainingMs - 1)));
    const line = lines.get(quota) ?? new Line();
    lines.set(quota, line);
    if (askedAt < line.trustedUntil && askedAt + maxWaitMs < line.nextTurnAt) {
      return refuse(quota, call, line.nextTurnAt - askedAt);
    }

    const subject = named(quota.identity);
    const place = { kind: 'quota', subject } as const;
    const request = { token: link.token(), limit, intervalMs: Math.ceil(interval), maxWaitMs };
    const giveBack = (): void => {
      void link.ask(place, (state) => state.returnTurn(subject, request.token));
    };
    const giveUp = (error: unknown): never => {
      giveBack();
      throw error;
    };

    const turn = await unlessCancelled(call, () =>
      link.ask(place, (state) => state.takeTurn(subject, request)),
    ).catch(giveUp);
    if (!turn) return super.guard(quota, call, next);
    const { granted, waitMs } = turn;
    if (!granted) {
      line.nextTurnAt = askedAt + waitMs;
      line.trustedUntil = askedAt + TRUST_REFUSAL_MS;
      return refuse(quota, call, waitMs);
    }

    const turnAt = invocation.now + waitMs;
    const join = whileClosed<true>(call, (admit) => line.join(admit, waitMs));
    // A shutdown ends waits, but must not refuse a call that has none.
    const isDue =
      (waitMs === 0 && link.host.stopped) ||
      ((waitMs === 0 || waitMs < call.remainingMs) &&
        (await queueUp(call, undefined, join).catch(giveUp)));
    if (!isDue) {
      giveBack();
      return refuse(quota, call, waitMs);
    }

    // The local quota holds back what the fleet's turns would bunch together after a delay.
    const localWaitMs = quota.waitMs(invocation.tick());
    if (invocation.now + localWaitMs - turnAt > MAX_LATE_MS && booking < MAX_BOOKINGS) {
      giveBack();
      return this.book(quota, call, next, booking + 1);
    }
    return quota.tryTake(invocation.now) ? next(call) : waitForTurn(quota, call, next);
  }
}
