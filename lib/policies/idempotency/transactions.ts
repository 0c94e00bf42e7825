import { currentCall } from '../../contract/index.js';
import type { HeldClaim } from './held-claim.js';
import { IdempotencyError } from './idempotency.error.js';
import type { Result } from './record.js';
import type { StoreClient } from './store-client.js';

/** The transactions under one claim, one for each attempt. At most one of them commits. */
export class Transactions {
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
    const { client, held } = this;
    const progress: { began?: true; result?: Result; record?: string } = {};
    this.unavailable = false;
    try {
      this.committed =
        !held.lost &&
        (await client.transact(held.claim, async () => {
          progress.began = true;
          progress.result = await work();
          return (progress.record = this.recordOf(progress.result));
        }));
    } catch (error) {
      if (!progress.began) {
        this.unavailable = true;
        if (!currentCall().signal.aborted) client.onFailure(error);
        throw new IdempotencyError('STORE_UNAVAILABLE', this.name, error);
      }
      if (progress.record === undefined) throw error;
      // The commit failed, or only its reply did. Running again under this owner could act twice.
      const answer = await held.fence();
      if (!answer || answer.state === 'claimed') throw error;
      this.committed = answer.state === 'done' && answer.record === progress.record;
    }
    if (this.committed && progress.result && progress.record) {
      await client.mirror(held.claim, progress.record);
      return progress.result;
    }
    this.displaced = held.lost = true;
    throw new IdempotencyError('KEY_IN_USE', this.name);
  }
}
