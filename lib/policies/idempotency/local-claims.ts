import type { Transaction } from '../../contract/index.js';
import { ignore } from '../../util/objects.js';
import type { HeldClaim } from './held-claim.js';
import type { IdempotencyClaim } from './idempotency-store.js';

/** Which transaction waits for a key that another holds. The database sees none of these waits. */
const waitsFor = new WeakMap<Transaction, Transaction>();

/** Notes that one transaction waits for another, unless that would be a deadlock. Call the result afterwards. */
export function waitBehind(waiter: Transaction, holder: Transaction): (() => void) | undefined {
  for (let at: Transaction | undefined = holder; at; at = waitsFor.get(at))
    if (at === waiter) return undefined;
  waitsFor.set(waiter, holder);
  return () => waitsFor.delete(waiter);
}

/** A call that wants a key. */
export class Bidder {
  /** Whether something has changed since it last looked. */
  isWoken = false;
  /** Whether it is to ask the store even if others are ahead of it. */
  mayAsk = true;
  onWake = ignore;

  wake(): void {
    this.isWoken = true;
    this.onWake();
  }
}

/** The keys of one namespace that this process holds, and the duplicates that stand in line for them. */
export class LocalClaims {
  private readonly owners = new Map<string, HeldClaim>();
  private readonly lines = new Map<string, Set<Bidder>>();

  /** The store has nothing to add for a duplicate of this owner, and may even have lost its claim. */
  ownerOf({ key, fingerprint }: IdempotencyClaim): HeldClaim | undefined {
    const owner = this.owners.get(key);
    return owner?.isLive && owner.claim.fingerprint === fingerprint ? owner : undefined;
  }

  add(held: HeldClaim): void {
    this.owners.set(held.claim.key, held);
  }

  remove(held: HeldClaim): void {
    const { key } = held.claim;
    if (this.owners.get(key) === held) this.owners.delete(key);
    this.firstFor(key)?.wake();
  }

  join(key: string): Bidder {
    const bidder = new Bidder();
    this.lines.set(key, (this.lines.get(key) ?? new Set<Bidder>()).add(bidder));
    return bidder;
  }

  leave(key: string, bidder: Bidder): void {
    const wasFirst = this.firstFor(key) === bidder;
    const line = this.lines.get(key);
    if (line?.delete(bidder) && line.size === 0) this.lines.delete(key);
    if (wasFirst) this.firstFor(key)?.wake();
  }

  firstFor(key: string): Bidder | undefined {
    return this.lines.get(key)?.values().next().value;
  }

  /** For an answer that all can have, such as a result. */
  wakeAll(key: string): void {
    for (const bidder of this.lines.get(key) ?? []) {
      bidder.mayAsk = true;
      bidder.wake();
    }
  }
}
