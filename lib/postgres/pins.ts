import type { Transaction } from '../context/transaction.js';
import type { IdempotencyClaim } from '../policies/idempotency/idempotency-store.js';
import { firstRow, type RunSql } from '../support/sql.js';
import { ignore } from '../util/objects.js';
import type { Session } from './session.js';
import { insertClaim, type Statements, TOKEN } from './statements.js';
import type { Table } from './table.js';

interface Pin {
  /** Steps that wait for the row. */
  steps: string;
  /** The row, if it was moved into the transaction. */
  withdrawn?: string[];
  /** Set if the row is to be locked only when a renewal is due. */
  lock?: () => void;
  /** Set once its transaction has ended, until the row is as it was. */
  unpinning?: Promise<void>;
}

/**
 * Above READ COMMITTED, a transaction cannot write a row that has changed since its snapshot, or
 * that came after it. So it holds its claim's row itself, and nothing else writes that meanwhile.
 */
export class Pins {
  private readonly byOwner = new Map<string, Pin>();

  constructor(
    private readonly table: Table,
    private readonly sql: Statements,
  ) {}

  /** Whether the claim's transaction holds it, in place of a lease. */
  renew(claim: IdempotencyClaim): boolean {
    const pin = this.byOwner.get(idOf(claim));
    if (!pin?.unpinning) pin?.lock?.();
    return pin !== undefined;
  }

  /** Whether the steps must wait until the claim's transaction has ended. */
  defer(claim: IdempotencyClaim, steps: string): boolean {
    const pin = this.byOwner.get(idOf(claim));
    if (!pin || pin.unpinning) return false;
    pin.steps += steps;
    return true;
  }

  async unpinned(claim: IdempotencyClaim): Promise<void> {
    await this.byOwner.get(idOf(claim))?.unpinning;
  }

  /** False if the claim has another owner. */
  async pin(
    claim: IdempotencyClaim,
    session: Session,
    transaction: Transaction,
    query = session.query,
  ): Promise<boolean> {
    const pin = this.register(claim, transaction);
    if (session.isolation !== 'serializable' || transaction.parent) {
      const { table } = session.location;
      return session.asOwner(() => this.take(claim, pin, table, transaction, query), query);
    }
    // A read this early would conflict with the records of other keys, and most transactions are short.
    pin.lock = () => {
      if (transaction.isOpen) session.lock(claim).catch(ignore);
    };
    return true;
  }

  private register(claim: IdempotencyClaim, transaction: Transaction): Pin {
    const { key, owner } = claim;
    const pin: Pin = { steps: '' };
    const unpin = async (): Promise<void> => {
      if (pin.withdrawn) await this.table.run(this.sql.restore, pin.withdrawn);
      if (pin.steps) await this.table.run(this.sql.checkpoint, [key, owner, pin.steps]);
    };
    this.byOwner.set(idOf(claim), pin);
    void transaction.onEnd((fate) => {
      const restored = fate === 'committed' ? Promise.resolve() : unpin().catch(ignore);
      return (pin.unpinning = restored.then(() => void this.byOwner.delete(idOf(claim))));
    });
    return pin;
  }

  private async take(
    claim: IdempotencyClaim,
    pin: Pin,
    table: string,
    transaction: Transaction,
    query: RunSql,
  ): Promise<boolean> {
    const { key, owner, fingerprint, leaseMs, ttlMs } = claim;
    const lock = `SELECT key FROM ${table} WHERE key = $1 AND ${TOKEN} = $2 FOR UPDATE`;
    if (firstRow(await query(lock, [key, owner]))) return true;
    if (!transaction.parent) return false;

    // The method has not begun, so a rival that gets in between these two statements does no harm.
    const [row] = (await this.table.run(this.sql.withdraw, [key, owner])).rows;
    if (!row) return false;
    pin.withdrawn = [key, row.owner, fingerprint, row.state, leaseMs, leaseMs + ttlMs].map(String);
    return firstRow(await query(insertClaim(table), pin.withdrawn)) !== undefined;
  }
}

function idOf({ key, owner }: IdempotencyClaim): string {
  return `${key} ${owner}`;
}
