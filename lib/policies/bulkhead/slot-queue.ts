import type { PriorityLevel } from '../../contract/index.js';
import { LinkedList } from '../../support/collections/linked-list.js';
import { ignore } from '../../util/objects.js';

/** One call on its way to a fleet slot. */
export interface Ticket {
  /** A nested call is part of work that was admitted already, so it is first and never shed. */
  readonly rank: PriorityLevel | 'nested';
  /** Turns the call away, wherever it waits. */
  readonly shed: () => void;
  /** Told each time that the fleet has no slot for it. */
  readonly onDenied: () => void;
}

const SHED_ORDER = ['low', 'normal', 'critical'] as const;
const ADMIT_ORDER = ['nested', 'critical', 'normal', 'low'] as const;

function byRank<T>(create: () => T): Record<Ticket['rank'], T> {
  return { nested: create(), critical: create(), normal: create(), low: create() };
}

/** A call waits first for a local slot and then for the fleet's. This makes one queue of the two. */
export class SlotQueue {
  private readonly outside = byRank(() => new LinkedList<Ticket>());
  private readonly denied = byRank(() => new LinkedList<Ticket>());
  /** Those that hold a local slot, each with the function that admits it. */
  private readonly asking = byRank(() => new Map<Ticket, () => void>());
  private readonly exits = new Map<Ticket, () => void>();

  get wanted(): number {
    return ADMIT_ORDER.reduce((sum, rank) => sum + this.asking[rank].size, 0);
  }

  get hasNested(): boolean {
    return this.asking.nested.size > 0;
  }

  askers(): Ticket[] {
    return ADMIT_ORDER.flatMap((rank) => [...this.asking[rank].keys()]);
  }

  /** For a call in the local bulkhead's queue. */
  waitOutside(ticket: Ticket): void {
    this.list(ticket, this.outside[ticket.rank]);
  }

  ask(ticket: Ticket, admit: () => void): void {
    this.leave(ticket);
    this.asking[ticket.rank].set(ticket, admit);
  }

  deny(ticket: Ticket): void {
    if (!this.asking[ticket.rank].has(ticket)) return;
    if (!this.exits.has(ticket)) this.list(ticket, this.denied[ticket.rank]);
    ticket.onDenied();
  }

  leave(ticket: Ticket): void {
    (this.exits.get(ticket) ?? ignore)();
    this.exits.delete(ticket);
    this.asking[ticket.rank].delete(ticket);
  }

  /** Returns how many it admitted. */
  admit(count: number): number {
    let admitted = 0;
    for (const rank of ADMIT_ORDER) {
      for (const admit of this.asking[rank].values()) {
        if (admitted === count) return admitted;
        admitted++;
        admit();
      }
    }
    return admitted;
  }

  /** Sheds the newest of the lowest priority until no more wait than `room` allows. */
  trim(room: () => number): void {
    const { denied, outside } = this;
    const deniedCount = (): number => denied.low.size + denied.normal.size + denied.critical.size;
    for (const rank of SHED_ORDER) {
      while (deniedCount() > 0 && deniedCount() > room()) {
        const ticket = outside[rank].last ?? denied[rank].last;
        if (!ticket) break;
        this.leave(ticket);
        ticket.shed();
      }
    }
  }

  private list(ticket: Ticket, list: LinkedList<Ticket>): void {
    const node = list.push(ticket);
    this.exits.set(ticket, () => {
      list.remove(node);
    });
  }
}
