import type { Identity, Key, PriorityLevel, State } from '../../contract/index.js';
import { LinkedList } from '../../support/collections/linked-list.js';
import { limitOf } from '../../support/partitions.js';
import { AdaptiveLimit } from './adaptive-limit.js';
import { AdaptiveQueue } from './adaptive-queue.js';
import type { BulkheadSettings } from './bulkhead.options.js';
import type { Sample } from './cohort.js';

/** Is given a permit, or nothing if it is shed. Either way it must leave the queue at once. */
export type Waiter = (permit: Permit | undefined) => void;

/** How many nested calls may wait for the slot of the call that made them. */
const MAX_BORROWERS = 10_000;
const MIN_EXPRESS_LANE = 10;

/** A slot. Its holder lends it to one nested call at a time, so that nesting cannot deadlock. */
export class Permit {
  released = false;
  lent = false;
  flows = false;
  /** How many of the calls above its holder were still starting when they made the next. */
  overlaps = 0;
  borrowers: LinkedList<Waiter> | undefined;
  reclaimTimer: NodeJS.Timeout | undefined;
  sample: Sample | undefined;

  constructor(
    readonly owner: Slots,
    readonly lender?: Permit,
  ) {}
}

/** The slots and the queue of one bulkhead. */
export class Slots implements State<BulkheadSettings> {
  /** The slot that a call, or the one that made it, holds here. */
  readonly key: Key<Permit> = { inherited: true, expired: (permit) => permit.released };
  active = 0;
  limit = 0;
  /** Streams past their first item. An adaptive limit learns nothing of them, so only its `max` counts them. */
  private flowing = 0;
  /** With `observe`: the calls that are running, and would be waiting. */
  observedWaiters = 0;
  adaptive: AdaptiveLimit | undefined;
  private adaptiveQueue: AdaptiveQueue | undefined;
  private servesLesserCalls = false;
  private readonly queues: Record<PriorityLevel, LinkedList<Waiter>> = {
    critical: new LinkedList(),
    normal: new LinkedList(),
    low: new LinkedList(),
  };

  constructor(
    public settings: BulkheadSettings,
    readonly identity: Identity,
  ) {
    this.configure(settings);
    this.refresh();
  }

  get queued(): number {
    const { critical, normal, low } = this.queues;
    return critical.size + normal.size + low.size + this.observedWaiters;
  }

  /** The calls that wait for the dependency's answer. */
  get unanswered(): number {
    return this.active - this.flowing;
  }

  private get learntLimit(): number {
    const { adaptive } = this;
    return adaptive ? Math.min(adaptive.max, adaptive.limit + this.flowing) : this.limit;
  }

  get idle(): boolean {
    return this.active === 0;
  }

  /** Whether a further call would be turned away. */
  get saturated(): boolean {
    return this.active >= this.limit && this.queued >= this.maxQueue;
  }

  get maxQueue(): number {
    return this.settings.maxQueue ?? this.adaptiveQueue?.room ?? 0;
  }

  configure(settings: BulkheadSettings): void {
    const { maxConcurrent } = settings;
    this.settings = settings;
    if (typeof maxConcurrent !== 'object') {
      this.adaptive = this.adaptiveQueue = undefined;
      if (typeof maxConcurrent === 'number') this.setLimit(maxConcurrent);
    } else {
      this.adaptive ??= new AdaptiveLimit(maxConcurrent);
      this.adaptiveQueue ??= new AdaptiveQueue(this, this.adaptive);
      this.adaptive.configure(maxConcurrent);
      this.setLimit(this.learntLimit);
    }
  }

  setLimit(limit: number): void {
    this.limit = limit;
    this.admitWaiters();
  }

  /** Follows the adaptive limit, and sheds the oldest waiters if their queue has become shorter. */
  adapt(): void {
    const { normal, low } = this.queues;
    this.setLimit(this.learntLimit);
    if (this.settings.maxQueue !== undefined || !this.adaptiveQueue?.isShedding) return;
    while (this.queued > this.maxQueue && low.size + normal.size > 0)
      (low.first ?? normal.first)?.(undefined);
  }

  /** Asks for its partition's limit again, as that may have changed. */
  refresh(): void {
    const { maxConcurrent } = this.settings;
    if (typeof maxConcurrent === 'function') this.setLimit(limitOf(maxConcurrent, this.identity));
  }

  noteArrival(priority: PriorityLevel): void {
    this.refresh();
    if (priority !== 'critical') this.servesLesserCalls = true;
  }

  noteFlowing(permit: Permit): void {
    if (permit.lender || permit.released) return;
    permit.flows = true;
    this.flowing++;
  }

  noteBlocked(time: number): void {
    this.adaptive?.noteBlocked(time);
    this.adaptiveQueue?.noteBlocked();
  }

  /** Without a queue, a critical call would have to win the race for each slot like any other. */
  hasExpressLane(priority: PriorityLevel): boolean {
    return priority === 'critical' && this.maxQueue === 0 && this.servesLesserCalls;
  }

  tryAcquire(lender: Permit | undefined): Permit | undefined {
    if (lender !== undefined && !lender.lent) {
      lender.lent = true;
      return new Permit(this, lender);
    }
    if (this.active >= this.limit) return undefined;
    this.active++;
    return new Permit(this);
  }

  /** Returns the function that leaves the queue, or nothing if there is no room in it. */
  enqueue(waiter: Waiter, priority: PriorityLevel, lender?: Permit): (() => void) | undefined {
    const queues: LinkedList<Waiter>[] = [];
    if (lender && (lender.borrowers ??= new LinkedList()).size < MAX_BORROWERS) {
      queues.push(lender.borrowers);
    }
    const isFavoured =
      this.hasExpressLane(priority) ||
      (priority === 'critical' &&
        this.settings.maxQueue === undefined &&
        this.adaptiveQueue?.isShedding);
    const room = isFavoured
      ? this.maxQueue + Math.max(this.limit, MIN_EXPRESS_LANE)
      : this.maxQueue;
    if (this.queued < room || (!lender && this.shedBelow(priority))) {
      // A nested call is part of work that was already admitted, so it is never shed.
      queues.push(this.queues[lender ? 'critical' : priority]);
    }
    if (queues.length === 0) return undefined;

    const places = queues.map((queue) => ({ queue, node: queue.push(waiter) }));
    return () => {
      for (const { queue, node } of places) queue.remove(node);
    };
  }

  /** For a nested call that will borrow in the end, and so needs no room in the queue. */
  enqueueRecursion(waiter: Waiter): (() => void) | undefined {
    const queue = this.queues.critical;
    if (queue.size >= MAX_BORROWERS) return undefined;
    const node = queue.push(waiter);
    return () => {
      queue.remove(node);
    };
  }

  /** May be called more than once. A slot that is lent out returns when its borrowers are done. */
  release(permit: Permit): void {
    if (permit.released) return;
    permit.released = true;
    if (permit.flows) {
      this.flowing--;
      this.limit = this.learntLimit;
    }
    if (!permit.lent) this.giveBack(permit);
  }

  private giveBack({ lender }: Permit): void {
    for (; lender !== undefined; lender = lender.lender) {
      lender.lent = false;
      const borrower = lender.borrowers?.first;
      borrower?.(this.tryAcquire(lender));
      if (borrower !== undefined || !lender.released) return;
    }
    this.active--;
    this.admitWaiters();
  }

  private admitWaiters(): void {
    const { critical, normal, low } = this.queues;
    while (this.active < this.limit) {
      const end =
        this.settings.maxQueue === undefined && this.adaptiveQueue?.servesNewest ? 'last' : 'first';
      const waiter = critical.first ?? normal[end] ?? low[end];
      if (waiter === undefined) return;
      waiter(this.tryAcquire(undefined));
      this.adaptiveQueue?.noteServed();
    }
  }

  /** Makes room by shedding the newest waiter of a lower priority. */
  private shedBelow(priority: PriorityLevel): boolean {
    const { normal, low } = this.queues;
    if (priority === 'low') return false;
    const waiter = low.last ?? (priority === 'critical' ? normal.last : undefined);
    waiter?.(undefined);
    return waiter !== undefined;
  }
}
