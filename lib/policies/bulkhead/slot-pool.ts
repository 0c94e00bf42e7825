import { type Key, named } from '../../contract/index.js';
import type { FleetLink } from '../../fleet/fleet-link.js';
import { SyncLoop } from '../../fleet/sync-loop.js';
import { SlotQueue, type Ticket } from './slot-queue.js';
import type { Slots } from './slots.js';

/** How long the slots of an instance that has died stay taken. */
const LEASE_MS = 5000;
const RENEW_EVERY_MS = 1000;

/** Those far back in a long line have no need to ask often. */
const pollMs = (position: number): number => Math.min(500, 50 + 5 * position);

/** A slot of the fleet. Its holder lends it to one nested call at a time, as a local one is lent. */
export class FleetSlot {
  isReleased = false;
  isLent = false;
  readonly borrowers = new Set<() => void>();
  reclaimTimer: NodeJS.Timeout | undefined;

  constructor(
    readonly owner: SlotPool,
    readonly lender?: FleetSlot,
  ) {}
}

/** One instance's share of one distributed bulkhead. */
export class SlotPool {
  readonly key: Key<FleetSlot> = { inherited: true, expired: (slot) => slot.isReleased };
  readonly queue = new SlotQueue();
  private using = 0;
  /** Whether the store may have this holder down for slots, or in line. */
  private isListed = false;
  /** The last outage in which it gave up its slots. Once is enough, and a client queues commands. */
  private leftInOutage = 0;
  private readonly holder: string;
  private readonly loop = new SyncLoop(() => this.exchange());

  constructor(
    readonly slots: Slots,
    private readonly link: FleetLink,
  ) {
    this.holder = link.token();
  }

  /** Calls `admit` with a slot, perhaps at once. Returns the function that stops waiting. */
  acquire(
    ticket: Ticket,
    lender: FleetSlot | undefined,
    admit: (slot: FleetSlot) => void,
  ): () => void {
    const leave = (): void => {
      this.queue.leave(ticket);
      lender?.borrowers.delete(borrow);
    };
    const borrow = (): void => {
      leave();
      if (lender) lender.isLent = true;
      admit(new FleetSlot(this, lender));
    };
    const take = (): void => {
      leave();
      this.using++;
      admit(new FleetSlot(this));
    };

    if (lender && !lender.isLent) {
      borrow();
      return leave;
    }
    lender?.borrowers.add(borrow);
    if (this.link.isUp) this.queue.ask(ticket, take);
    else take();
    this.loop.hurry();
    return leave;
  }

  /** May be called more than once. A slot that is lent out returns when its borrowers are done. */
  release(slot: FleetSlot): void {
    if (slot.isReleased) return;
    slot.isReleased = true;
    if (!slot.isLent) this.giveBack(slot);
  }

  trim(): void {
    const { slots } = this;
    this.queue.trim(() => this.maxQueue - slots.queued);
  }

  private get maxQueue(): number {
    return this.link.services.stopped ? 0 : this.slots.maxQueue;
  }

  private giveBack({ lender }: FleetSlot): void {
    for (; lender; lender = lender.lender) {
      lender.isLent = false;
      const [borrow] = lender.borrowers;
      borrow?.();
      if (borrow || !lender.isReleased) return;
    }
    this.using--;
    this.loop.hurry();
  }

  private async exchange(): Promise<number | undefined> {
    const { link, queue, holder, using } = this;
    const { limit } = this.slots;
    const subject = named(this.slots.identity);
    const askers = queue.askers();
    const waits = this.maxQueue > 0 || queue.hasNested;
    const request = { holder, using, wanted: askers.length, waits, limit, leaseMs: LEASE_MS };
    this.isListed ||= link.isUp;
    const reply = await link.ask({ kind: 'slots', subject }, (state) =>
      state.syncSlots(subject, request),
    );

    if (!reply) {
      // Each of them holds a local slot, so the local limit stands.
      queue.admit(Infinity);
      if (this.isListed && this.using === 0 && this.leftInOutage < link.losses) {
        // Instances that still reach the store would go without these slots until the lease ends.
        this.leftInOutage = link.losses;
        link.tell((state) => state.syncSlots(subject, { ...request, using: 0, wanted: 0 }));
      }
      return !link.isClosed && (this.using > 0 || this.isListed) ? RENEW_EVERY_MS : undefined;
    }
    const { granted, position } = reply;
    this.isListed = using + granted > 0 || position !== undefined;
    if (queue.admit(granted) < granted) this.loop.hurry();
    // One that lost its grant to a later call of higher priority is denied as well.
    for (const ticket of askers) queue.deny(ticket);
    this.trim();

    if (queue.wanted > 0) return pollMs(position ?? 0);
    if (position !== undefined) this.loop.hurry();
    return this.isListed ? RENEW_EVERY_MS : undefined;
  }
}
