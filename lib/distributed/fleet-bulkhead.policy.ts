import { BulkheadFullError } from '../bulkhead/bulkhead-full.error.js';
import type { BulkheadOptions } from '../bulkhead/bulkhead.options.js';
import { BulkheadPolicy } from '../bulkhead/bulkhead.policy.js';
import type { Slots } from '../bulkhead/slots.js';
import { type Call, heldBy } from '../core/call.js';
import { backgroundTimer, now } from '../core/clock.js';
import { withoutStack } from '../core/errors.js';
import { named } from '../core/partitions.js';
import { pass } from '../core/passage.js';
import type { Next } from '../core/policy.js';
import type { Scope } from '../core/scope.js';
import { refusedByBreaker, waitFor } from '../core/wait.js';
import type { FleetLink } from './fleet-link.js';
import { type FleetSlot, SlotPool } from './slot-pool.js';
import type { Ticket } from './slot-queue.js';

const pools = new WeakMap<Slots, SlotPool>();

/** A call's wait for both slots. It has a scope of its own, so that it can be shed from either. */
class Admission implements Ticket {
  readonly scope: Scope;
  refusal: BulkheadFullError | undefined;
  hasLocalSlot = false;
  private readonly givesUpAt: number;
  private timer: NodeJS.Timeout | undefined;
  private readonly stopListening: (() => void) | undefined;

  constructor(
    private readonly slots: Slots,
    call: Call,
    readonly rank: Ticket['rank'],
  ) {
    this.scope = call.newScope();
    this.givesUpAt = call.invocation.now + (slots.settings.queueTimeout ?? Infinity);
    this.stopListening = call.invocation.gate?.onOpen(this.shed);
  }

  readonly shed = (): void => {
    this.refusal = withoutStack(() => new BulkheadFullError(this.slots.identity.policy));
    this.scope.cancel({ reason: this.refusal });
  };

  /** Only from here on: a round trip for a slot that is free is no time in a queue. */
  onDenied(): void {
    if (this.givesUpAt === Infinity) return;
    this.timer ??= setTimeout(this.shed, Math.max(0, this.givesUpAt - now()));
  }

  end(): void {
    clearTimeout(this.timer);
    this.stopListening?.();
    this.scope.end();
  }
}

/** A local bulkhead with the fleet's slots just inside it. Without those, the local limit remains. */
export class FleetBulkheadPolicy extends BulkheadPolicy {
  constructor(
    options: BulkheadOptions,
    private readonly link: FleetLink,
  ) {
    super(options);
  }

  protected override guard(slots: Slots, call: Call, next: Next): Promise<unknown> {
    const pool = pools.get(slots) ?? new SlotPool(slots, this.link);
    pools.set(slots, pool);
    const { invocation } = call;
    const lender = (): FleetSlot | undefined => {
      const held = heldBy(call, pool) as FleetSlot | undefined;
      return held?.isReleased ? undefined : held;
    };
    const admission = new Admission(slots, call, lender() ? 'nested' : invocation.priority);

    const takeFleetSlot: Next = (inner) => {
      admission.hasLocalSlot = true;
      return waitFor<FleetSlot>(inner, (resolve) =>
        pool.acquire(admission, lender(), (slot) => {
          admission.end();
          resolve(slot);
        }),
      ).then((slot) => run(slot, inner, next, slots));
    };
    const local = super.guard(slots, call.derive(admission.scope), takeFleetSlot);
    const result = pass(local, takeFleetSlot);
    if (!admission.hasLocalSlot) {
      pool.queue.waitOutside(admission);
      pool.trim();
    }

    return result.catch((error: unknown) => {
      admission.end();
      pool.queue.leave(admission);
      if (error !== undefined && error === admission.refusal) {
        const refusal = refusedByBreaker(call);
        if (refusal) return refusal;
        invocation.emit({ type: 'bulkhead-rejected', ...named(slots.identity) });
      }
      throw error;
    });
  }
}

/** The slot stands for real work, which may go on after its caller was released. */
function run(slot: FleetSlot, call: Call, next: Next, { settings }: Slots): Promise<unknown> {
  const inner = call.derive();
  inner.hold = slot;
  const release = (): void => {
    slot.owner.release(slot);
  };
  // An unsubscription frees the slot in the same tick, as switchMap needs.
  call.invocation.stream?.onClose(() => {
    if (!inner.lingering) release();
  });
  return next(inner).finally(() => {
    if (!inner.lingering || call.invocation.stream?.flowing) {
      call.invocation.afterOutput(release);
      return;
    }
    const timer = backgroundTimer(settings.reclaimAfter, release);
    void inner.lingering.then(() => {
      clearTimeout(timer);
      release();
    });
  });
}
