import {
  type Call,
  named,
  type Next,
  queueUp,
  unlessCancelled,
  whileClosed,
} from '../../contract/index.js';
import type { FleetLink } from '../../fleet/fleet-link.js';
import { LinkedList } from '../../support/collections/linked-list.js';
import type { Quota } from './quota.js';
import type { Use } from './rate-limit.options.js';
import {
  longestWaitMs,
  rejectOverQuota,
  start,
  takeTurn,
  waitForTurn,
} from './rate-limit.policy.js';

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
  /** That of the call which was refused. A cheaper one may still fit. */
  refusedCost = 0;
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
export async function bookTurn(
  link: FleetLink,
  quota: Quota,
  call: Call,
  next: Next,
  use: Use,
  booking = 1,
  missedToken?: string,
): Promise<unknown> {
  if (!link.isUp) return takeTurn(quota, call, next, use);
  const {
    limit,
    settings: { interval },
  } = quota;
  const { cost } = use;
  const askedAt = call.now;
  const maxWaitMs = Math.max(
    0,
    Math.floor(Math.min(longestWaitMs(quota, call), call.remainingMs - 1)),
  );
  const line = lines.get(quota) ?? new Line();
  lines.set(quota, line);
  const missed = missedToken !== undefined;
  if (
    !missed &&
    cost >= line.refusedCost &&
    askedAt < line.trustedUntil &&
    askedAt + maxWaitMs < line.nextTurnAt
  ) {
    quota.noteRefusal(askedAt, cost);
    return rejectOverQuota(quota.identity, call, line.nextTurnAt - askedAt);
  }

  const subject = named(quota.identity);
  const place = { kind: 'quota', subject } as const;
  const bar = quota.barFor(askedAt, cost);
  const token = missedToken ?? link.token();
  const request = { token, limit, intervalMs: Math.ceil(interval), maxWaitMs, cost, bar, missed };
  const correct = (actual: number): void => {
    line.trustedUntil = 0;
    void link.ask(place, (state) => state.correctTurn(subject, { ...request, actual }));
  };
  const giveBack = (): void => {
    line.trustedUntil = 0;
    void link.ask(place, (state) => state.returnTurn(subject, token));
  };
  const pause = (ms: number): void => {
    void link.ask(place, (state) => state.pauseTurns(subject, ms));
  };
  const giveUp = (error: unknown): never => {
    giveBack();
    throw error;
  };

  const turn = await unlessCancelled(call, () =>
    link.ask(place, (state) => state.takeTurn(subject, request)),
  ).catch(giveUp);
  if (!turn) return takeTurn(quota, call, next, use);
  const { granted, waitMs } = turn;
  if (!granted) {
    quota.noteRefusal(askedAt, cost);
    line.refusedCost = cost;
    line.nextTurnAt = askedAt + waitMs;
    line.trustedUntil = askedAt + TRUST_REFUSAL_MS;
    return rejectOverQuota(quota.identity, call, waitMs);
  }
  quota.noteAdmission(cost);

  const turnAt = call.now + waitMs;
  const join = whileClosed<true>(call, (admit) => line.join(admit, waitMs));
  // A shutdown ends waits, but must not refuse a call that has none.
  const isDue =
    (waitMs === 0 && link.services.stopped) ||
    ((waitMs === 0 || waitMs < call.remainingMs) &&
      (await queueUp(call, undefined, join).catch(giveUp)));
  if (!isDue) {
    giveBack();
    return rejectOverQuota(quota.identity, call, waitMs);
  }

  // The local quota holds back what the fleet's turns would bunch together after a delay.
  const localWaitMs = quota.waitMs(call.tick(), cost);
  if (call.now + localWaitMs - turnAt > MAX_LATE_MS && booking < MAX_BOOKINGS) {
    return bookTurn(link, quota, call, next, use, booking + 1, token);
  }
  const booked = { ...use, booking: { giveBack, correct, pause } };
  const local = quota.tryTake(call.now, cost);
  return local ? start(quota, local, call, next, booked) : waitForTurn(quota, call, next, booked);
}
