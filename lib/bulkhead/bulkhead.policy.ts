import { type Call, heldBy } from '../core/call.js';
import { classify, isCutOff, isTimeout, isUncertain } from '../classify/classify.js';
import { backgroundTimer } from '../core/clock.js';
import { withoutStack } from '../core/errors.js';
import { parse } from '../core/options.js';
import { type Identity, named } from '../core/partitions.js';
import { pass, type Passage, type Step } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import { surrounding } from '../core/scope.js';
import { wasStalled, watchForStalls } from '../core/stalls.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { queueUp, refusedByBreaker, whileClosed } from '../core/wait.js';
import { BulkheadFullError } from './bulkhead-full.error.js';
import {
  type BulkheadOptions,
  bulkheadProblem,
  bulkheadSchema,
  type BulkheadSettings,
} from './bulkhead.options.js';
import { type Permit, Slots } from './slots.js';

const EXPRESS_LANE_WAIT_MS = 1000;
/** Methods that wrap one another in one tick share a slot this many deep, without a wait. */
const MAX_OVERLAPS = 3;
/** How long a deeper one waits for a slot of its own, and at most this share of its time left. */
const LOAN_DELAY_MS = 100;
const LOAN_DELAY_SHARE = 0.05;

/** Bounds how much work runs at once, so that one slow dependency cannot take everything. */
export class BulkheadPolicy extends StatefulPolicy<BulkheadSettings, Slots> {
  constructor(options: BulkheadOptions = {}) {
    super(parse(bulkheadSchema, options, 'BulkheadPolicy', bulkheadProblem), Slots);
  }

  protected guard(slots: Slots, call: Call, next: Next): Step {
    const held = heldBy(call, slots) as Permit | undefined;
    const lender = held?.released ? undefined : held;
    const { priority, now } = call.invocation;
    slots.noteArrival(priority, now);
    if (slots.adaptive) watchForStalls(now);
    const overlaps = lender && surrounding(call.scope)?.isStarting ? lender.overlaps + 1 : 0;
    if (lender && !lender.lent && overlaps > MAX_OVERLAPS) {
      return borrowLater(slots, call, next, lender);
    }
    return acquire(slots, call, next, lender, overlaps);
  }

  protected withoutRoom(call: Call, _next: Next, partition: string): Step {
    return refuse({ ...this.states.identity, partition }, call);
  }
}

function acquire(
  slots: Slots,
  call: Call,
  next: Next,
  lender: Permit | undefined,
  overlaps: number,
): Step {
  const permit = slots.tryAcquire(lender);
  if (permit) return new Occupancy(call, permit, overlaps);

  const { priority } = call.invocation;
  const isExpress = !lender && slots.hasExpressLane(priority);
  const limitMs = slots.settings.queueTimeout ?? (isExpress ? EXPRESS_LANE_WAIT_MS : undefined);
  const join = whileClosed<Permit>(call, (admit) => slots.enqueue(admit, priority, lender));
  return queueUp(call, limitMs, join).then((admitted) =>
    admitted
      ? pass(new Occupancy(call, admitted, overlaps), next)
      : (refusedByBreaker(call) ?? refuse(slots.identity, call)),
  );
}

/**
 * A method that recurses before its first `await` is probably working too, so its slot is not free
 * to lend. But it may also be waiting for this call, so a wait for another slot must have an end.
 */
function borrowLater(slots: Slots, call: Call, next: Next, lender: Permit): Step {
  const free = slots.tryAcquire(undefined);
  if (free) return new Occupancy(call, free, MAX_OVERLAPS);

  const waitMs = Math.min(LOAN_DELAY_MS, call.remainingMs * LOAN_DELAY_SHARE);
  const join = whileClosed<Permit>(call, (admit) => slots.enqueueRecursion(admit));
  return queueUp(call, waitMs, join).then((permit) => {
    if (permit) return pass(new Occupancy(call, permit, MAX_OVERLAPS), next);
    // The reads above have had their time, so as many as the limit may follow.
    const overlaps = MAX_OVERLAPS + 1 - slots.limit;
    return pass(acquire(slots, call, next, lender.released ? undefined : lender, overlaps), next);
  });
}

/** A call while it holds a slot. */
class Occupancy implements Passage {
  readonly call: Call;

  constructor(
    call: Call,
    private readonly permit: Permit,
    overlaps: number,
  ) {
    permit.overlaps = overlaps;
    this.call = call.derive();
    this.call.hold = permit;
    // An unsubscription frees the slot in the same tick, as switchMap needs.
    call.invocation.stream?.onClose(() => {
      if (!this.call.lingering) this.permit.owner.release(this.permit);
    });
  }

  succeeded(): void {
    const { call, permit } = this;
    if (permit.owner.adaptive) learn(permit.owner, call, false);
    finish(permit, call);
  }

  failed(error: unknown): undefined {
    const { call, permit } = this;
    if (permit.owner.adaptive && timedOut(call, error)) learn(permit.owner, call, true);
    finish(permit, call);
  }
}

function timedOut({ cancellation }: Call, error: unknown): boolean {
  if (cancellation) return cancellation.timeout !== undefined;
  return (
    classify(error) === 'transient' && (isTimeout(error) ? isUncertain(error) : isCutOff(error))
  );
}

/** Quick failures teach nothing: they would pass for spare capacity. */
function learn(slots: Slots, { startedAt, invocation }: Call, failed: boolean): void {
  const { adaptive } = slots;
  if (!adaptive || startedAt === undefined || wasStalled(startedAt, invocation.now)) return;
  adaptive.record(invocation.now - startedAt, failed, slots.active, invocation.now);
  slots.setLimit(adaptive.limit);
}

/** The slot stands for real work, which may go on after its caller was released. */
function finish(permit: Permit, { lingering, invocation }: Call): void {
  const slots = permit.owner;
  if (invocation.stream?.flowing) {
    invocation.stream.onClose(() => {
      slots.release(permit);
    });
  } else if (lingering) {
    const timer = backgroundTimer(slots.settings.reclaimAfter, () => {
      slots.release(permit);
      invocation.emit({ type: 'bulkhead-reclaimed', ...named(slots.identity) });
    });
    void lingering.then(() => {
      clearTimeout(timer);
      slots.release(permit);
    });
  } else {
    slots.release(permit);
  }
}

function refuse(identity: Identity, { invocation }: Call): Promise<never> {
  invocation.emit({ type: 'bulkhead-rejected', ...named(identity) });
  return invocation.turnAway(withoutStack(() => new BulkheadFullError(identity.policy)));
}
