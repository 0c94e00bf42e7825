import { isCutOff, isTimeout, isUncertain } from '../../classify/classify.js';
import {
  backgroundTimer,
  type Call,
  createHooks,
  type Identity,
  named,
  type Next,
  ON_BLOCKED,
  type PolicyEvent,
  PRIORITY,
  proceed,
  queueUp,
  rejectedByBreaker,
  type Step,
  whileClosed,
  withoutStack,
} from '../../contract/index.js';
import { wasStalled, watchForStalls } from '../../support/time/stalls.js';
import type { AdaptiveLimit } from './adaptive-limit.js';
import { BulkheadFullError } from './bulkhead-full.error.js';
import type { Sample } from './cohort.js';
import type { Permit, Slots } from './slots.js';

const EXPRESS_LANE_WAIT_MS = 1000;
/** Methods that wrap one another in one tick share a slot this many deep, without a wait. */
const MAX_OVERLAPS = 3;
/** How long a deeper one waits for a slot of its own, and at most this share of its time left. */
const LOAN_DELAY_MS = 100;
const LOAN_DELAY_SHARE = 0.05;

export type BulkheadEvent = PolicyEvent &
  ({ readonly type: 'bulkhead-rejected' } | { readonly type: 'bulkhead-reclaimed' });

export function takeSlot(slots: Slots, call: Call, next: Next): Step {
  const lender = call.get(slots.key);
  slots.noteArrival(call.get(PRIORITY) ?? 'normal');
  if (slots.adaptive !== undefined) watchForStalls(call.now);
  const overlaps = lender !== undefined && call.callerIsStarting ? lender.overlaps + 1 : 0;
  if (lender !== undefined && !lender.lent && overlaps > MAX_OVERLAPS)
    return borrowLater(slots, call, next, lender);
  return acquire(slots, call, next, lender, overlaps);
}

/** Every call runs at once. Those past the limit stand for the queue, and those past that are reported. */
export function observeSlot(slots: Slots, call: Call, next: Next): Step {
  const { adaptive, settings } = slots;
  slots.refresh();
  const permit = slots.tryAcquire(call.get(slots.key));
  if (permit) return occupy(call, permit, 0);
  adaptive?.noteBlocked(call.now);
  slots.adapt();
  const room = settings.maxQueue ?? (adaptive?.isSaturated ? slots.limit / 2 : Infinity);
  if (slots.observedWaiters >= room) return reportAsFull(slots.identity, call, next);
  slots.observedWaiters++;
  return call.admit(waiterHooks, slots);
}

const waiterHooks = createHooks<Slots>({
  onEnd(_call, slots) {
    slots.observedWaiters--;
  },
});

export function reportAsFull(identity: Identity, call: Call, next: Next): Promise<unknown> {
  call.emit<BulkheadEvent>({ type: 'bulkhead-rejected', ...named(identity) });
  return next(call);
}

function acquire(
  slots: Slots,
  call: Call,
  next: Next,
  lender: Permit | undefined,
  overlaps: number,
): Step {
  const permit = slots.tryAcquire(lender);
  if (permit !== undefined) return occupy(call, permit, overlaps);

  call.get(ON_BLOCKED)?.(slots.key);
  slots.noteBlocked(call.now);
  const priority = call.get(PRIORITY) ?? 'normal';
  const isExpress = lender === undefined && slots.hasExpressLane(priority);
  const limitMs = slots.settings.queueTimeout ?? (isExpress ? EXPRESS_LANE_WAIT_MS : undefined);
  const join = whileClosed<Permit>(call, (admit) => slots.enqueue(admit, priority, lender));
  return queueUp(call, limitMs, join).then((admitted) =>
    admitted !== undefined
      ? proceed(occupy(call, admitted, overlaps), next)
      : rejectAsFull(slots.identity, call),
  );
}

/**
 * A method that recurses before its first `await` is probably working too, so its slot is not free
 * to lend. But it may also be waiting for this call, so a wait for another slot must have an end.
 */
function borrowLater(slots: Slots, call: Call, next: Next, lender: Permit): Step {
  const free = slots.tryAcquire(undefined);
  if (free) return occupy(call, free, MAX_OVERLAPS);

  const waitMs = Math.min(LOAN_DELAY_MS, call.remainingMs * LOAN_DELAY_SHARE);
  const join = whileClosed<Permit>(call, (admit) => slots.enqueueRecursion(admit));
  return queueUp(call, waitMs, join).then((permit) => {
    if (permit) return proceed(occupy(call, permit, MAX_OVERLAPS), next);
    // The callers have probably finished their own work by now, so `limit` more levels may borrow at once.
    const overlaps = MAX_OVERLAPS + 1 - slots.limit;
    return proceed(
      acquire(slots, call, next, lender.released ? undefined : lender, overlaps),
      next,
    );
  });
}

function occupy(call: Call, permit: Permit, overlaps: number): Step {
  permit.overlaps = overlaps;
  permit.sample = permit.owner.adaptive?.began(permit.owner.unanswered, call.now);
  return call.with(permit.owner.key, permit).admit(bulkheadHooks, permit);
}

/** The slot stands for real work, which may go on after its caller was released. */
const bulkheadHooks = createHooks<Permit>({
  onSuccess(call, permit) {
    if (permit.owner.adaptive !== undefined) {
      if (call.isStream) permit.owner.noteFlowing(permit);
      learn(permit, call, 'answered');
    }
    if (call.abandoned) reclaimLater(call, permit);
  },
  onFailure(call, permit, error) {
    const { adaptive } = permit.owner;
    if (adaptive) learn(permit, call, endingOf(call, error, adaptive));
    if (call.abandoned) reclaimLater(call, permit);
  },
  onEnd(_call, permit) {
    if (permit.reclaimTimer !== undefined) clearTimeout(permit.reclaimTimer);
    permit.owner.release(permit);
  },
});

function reclaimLater(call: Call, permit: Permit): void {
  const slots = permit.owner;
  if (call.committed) return;
  permit.reclaimTimer = backgroundTimer(slots.settings.reclaimAfter, () => {
    slots.release(permit);
    call.emit<BulkheadEvent>({ type: 'bulkhead-reclaimed', ...named(slots.identity) });
  });
}

/** Quick failures teach nothing: they would pass for spare capacity. */
function endingOf(call: Call, error: unknown, adaptive: AdaptiveLimit): Sample['ending'] {
  const { cancellation, startedAt, now } = call;
  if (startedAt === undefined) return 'void';
  if (cancellation) {
    // One that had waited away most of its time says little.
    const hadTime = now - startedAt >= (cancellation.timeoutMs ?? Infinity) / 2;
    return hadTime || adaptive.isOverdue(startedAt, now) ? 'timed-out' : 'void';
  }
  const kind = call.services.recognise(error) ?? 'transient';
  if (kind === 'permanent') return 'answered';
  const isLost = kind === 'transient' && (isTimeout(error) ? isUncertain(error) : isCutOff(error));
  return isLost ? 'timed-out' : 'void';
}

function learn({ owner, sample }: Permit, call: Call, ending: Sample['ending']): void {
  const { startedAt = call.now, now } = call;
  owner.adaptive?.ended(sample, wasStalled(startedAt, now) ? 'void' : ending, startedAt, now);
  owner.adapt();
}

export function rejectAsFull(identity: Identity, call: Call): Promise<never> {
  const rejection = rejectedByBreaker(call);
  if (rejection) return rejection;
  call.emit<BulkheadEvent>({ type: 'bulkhead-rejected', ...named(identity) });
  return call.reject(withoutStack(() => new BulkheadFullError(identity.policy)));
}
