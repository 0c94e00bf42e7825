import { type Call, heldBy } from '../core/call.js';
import { classify, isUncertain } from '../core/classify.js';
import { backgroundTimer } from '../core/clock.js';
import { withoutStack } from '../core/errors.js';
import { parse } from '../core/options.js';
import { named } from '../core/partitions.js';
import { pass, type Passage, type Step } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import { StatefulPolicy } from '../core/stateful.policy.js';
import { queueUp } from '../core/wait.js';
import { BulkheadFullError } from './bulkhead-full.error.js';
import {
  type BulkheadOptions,
  bulkheadProblem,
  bulkheadSchema,
  type BulkheadSettings,
} from './bulkhead.options.js';
import { type Permit, Slots } from './slots.js';

const EXPRESS_LANE_WAIT_MS = 1000;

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
    const permit = slots.tryAcquire(lender);
    return permit ? new Occupancy(call, permit) : waitForSlot(slots, call, next, lender);
  }
}

function waitForSlot(slots: Slots, call: Call, next: Next, lender?: Permit): Promise<unknown> {
  const { priority } = call.invocation;
  const isExpress = !lender && slots.hasExpressLane(priority);
  const limitMs = slots.settings.queueTimeout ?? (isExpress ? EXPRESS_LANE_WAIT_MS : undefined);
  return queueUp<Permit>(call, limitMs, (admit) => slots.enqueue(admit, priority, lender)).then(
    (permit) => (permit ? pass(new Occupancy(call, permit), next) : refuse(slots, call)),
  );
}

/** A call while it holds a slot. */
class Occupancy implements Passage {
  readonly call: Call;

  constructor(
    call: Call,
    private readonly permit: Permit,
  ) {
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
  return isUncertain(error) && classify(error) === 'transient';
}

/** Quick failures teach nothing: they would pass for spare capacity. */
function learn(slots: Slots, { startedAt, invocation }: Call, failed: boolean): void {
  const { adaptive } = slots;
  if (!adaptive || startedAt === undefined) return;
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

function refuse({ identity }: Slots, { invocation }: Call): Promise<never> {
  invocation.emit({ type: 'bulkhead-rejected', ...named(identity) });
  return invocation.turnAway(withoutStack(() => new BulkheadFullError(identity.policy)));
}
