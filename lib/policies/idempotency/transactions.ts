import { isTransactionConflict } from '../../classify/classify.js';
import { currentCall, Transaction, transactionContext } from '../../contract/index.js';
import type { HeldClaim } from './held-claim.js';
import { IdempotencyError } from './idempotency.error.js';
import type { Result } from './record.js';
import type { StoreClient } from './store-client.js';

interface Progress {
  transaction?: Transaction;
  result?: Result;
  record?: string;
}

/** The transactions under one claim, one for each attempt. At most one of them commits. */
export class Transactions {
  /** Whether one has committed, or has become part of its caller's. */
  committed = false;
  /** Whether nothing was committed, because the key has passed to another owner. */
  displaced = false;
  /** Whether the latest one could not be opened. */
  unavailable = false;

  constructor(
    private readonly client: StoreClient,
    private readonly held: HeldClaim,
    private readonly name: string,
    private readonly recordOf: (result: Result) => string,
  ) {}

  async run(work: () => Promise<Result>): Promise<Result> {
    const progress: Progress = {};
    this.unavailable = false;
    try {
      this.committed = !this.held.lost && (await this.transact(work, progress));
    } catch (error) {
      await this.findOut(error, progress);
    }
    const { transaction, result, record } = progress;
    await transaction?.end(this.committed ? 'committed' : 'rolled-back');
    if (this.committed && result && record) {
      await this.afterCommit(record, transaction?.parent);
      return result;
    }
    this.displaced = this.held.lost = true;
    throw new IdempotencyError('KEY_IN_USE', this.name);
  }

  private transact(work: () => Promise<Result>, progress: Progress): Promise<boolean> {
    const around = transactionContext();
    const produce = async (): Promise<string> => {
      progress.result = await work();
      // An entity gets its id here.
      await progress.transaction?.access.flush?.();
      return (progress.record = this.recordOf(progress.result));
    };
    return this.client.transact(this.held.claim, () => {
      progress.transaction = transactionContext();
      // A user's own store does not make its transaction known.
      if (progress.transaction !== around) return produce();
      return (progress.transaction = new Transaction()).run(produce);
    });
  }

  /** Throws, unless the transaction has committed after all or the key has another owner. */
  private async findOut(error: unknown, { transaction, record }: Progress): Promise<void> {
    // The caller's transaction has to start over, and this is how its caller knows.
    if (!transaction && isTransactionConflict(error)) throw error;
    if (!transaction) {
      this.unavailable = true;
      if (!currentCall().signal.aborted) this.client.onFailure(error);
      throw new IdempotencyError('STORE_UNAVAILABLE', this.name, error);
    }
    if (record === undefined || transaction.fate === 'rolled-back') {
      await transaction.end('rolled-back');
      throw error;
    }
    // The commit failed, or only its reply did. Running again under this owner could act twice.
    const answer = await this.held.fence();
    if (!answer || answer.state === 'claimed') {
      await transaction.end(answer ? 'rolled-back' : 'unknown');
      throw error;
    }
    this.committed = answer.state === 'done' && answer.record === record;
  }

  private async afterCommit(record: string, enclosing: Transaction | undefined): Promise<void> {
    const { client, held } = this;
    if (!enclosing) return client.mirror(held.claim, record);
    const onCommit = async (last: string): Promise<void> => {
      await (last === record ? client.mirror(held.claim, record) : held.write(last));
      // The caller may have rolled back to a savepoint of its own. A key with a record stays.
      await held.free(false);
    };
    return held.park(enclosing, record, onCommit, false);
  }
}
