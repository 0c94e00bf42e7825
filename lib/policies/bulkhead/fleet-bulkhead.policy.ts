import {
  backgroundTimer,
  type Call,
  CIRCUIT,
  createHooks,
  type Fork,
  type Next,
  now,
  ON_BLOCKED,
  PRIORITY,
  proceed,
  withoutStack,
} from '../../contract/index.js';
import type { FleetLink } from '../../fleet/fleet-link.js';
import { BulkheadFullError } from './bulkhead-full.error.js';
import { rejectAsFull, takeSlot } from './bulkhead.policy.js';
import { type FleetSlot, SlotPool } from './slot-pool.js';
import type { Ticket } from './slot-queue.js';
import type { Slots } from './slots.js';

const pools = new WeakMap<Slots, SlotPool>();

/** A call's wait for both slots. It is a fork, so that it can be shed from either. */
class SlotWait implements Ticket {
  readonly fork: Fork;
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
    this.fork = call.fork();
    this.givesUpAt = call.now + (slots.settings.queueTimeout ?? Infinity);
    this.stopListening = call.reported(CIRCUIT)?.onOpen(this.shed);
  }

  readonly shed = (): void => {
    this.refusal = withoutStack(() => new BulkheadFullError(this.slots.identity.policy));
    this.fork.cancel({ reason: this.refusal });
  };

  /** Only from here on: a round trip for a slot that is free is no time in a queue. */
  onDenied(): void {
    this.fork.get(ON_BLOCKED)?.(this.slots.key);
    if (this.givesUpAt === Infinity) return;
    this.timer ??= setTimeout(this.shed, Math.max(0, this.givesUpAt - now()));
  }

  end(): void {
    clearTimeout(this.timer);
    this.stopListening?.();
    this.fork.end();
  }
}

/** A local bulkhead with the fleet's slots just inside it. Without those, the local limit remains. */
export function takeFleetSlot(
  link: FleetLink,
  slots: Slots,
  call: Call,
  next: Next,
): Promise<unknown> {
  // It may throw, and must do so before there is a wait to end.
  slots.refresh();
  const pool = pools.get(slots) ?? new SlotPool(slots, link);
  pools.set(slots, pool);
  const wait = new SlotWait(
    slots,
    call,
    call.get(pool.key) ? 'nested' : (call.get(PRIORITY) ?? 'normal'),
  );

  const afterLocal: Next = (inner) => {
    wait.hasLocalSlot = true;
    return inner
      .wait<FleetSlot>((resolve) =>
        pool.acquire(wait, call.get(pool.key), (slot) => {
          wait.end();
          resolve(slot);
        }),
      )
      .then((slot) => proceed(inner.with(pool.key, slot).admit(fleetHooks, slot), next));
  };
  const result = proceed(takeSlot(slots, wait.fork, afterLocal), afterLocal);
  if (!wait.hasLocalSlot) {
    pool.queue.waitOutside(wait);
    pool.trim();
  }

  return result.catch((error: unknown) => {
    wait.end();
    pool.queue.leave(wait);
    if (error !== undefined && error === wait.refusal) return rejectAsFull(slots.identity, call);
    throw error;
  });
}

function reclaimLater(call: Call, slot: FleetSlot): undefined {
  if (!call.abandoned || call.committed) return;
  slot.reclaimTimer = backgroundTimer(slot.owner.slots.settings.reclaimAfter, () => {
    slot.owner.release(slot);
  });
}

const fleetHooks = createHooks<FleetSlot>({
  onSuccess: reclaimLater,
  onFailure: reclaimLater,
  onEnd(_call, slot) {
    clearTimeout(slot.reclaimTimer);
    slot.owner.release(slot);
  },
});
