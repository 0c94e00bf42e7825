import { randomUUID } from 'node:crypto';
import type { ClaimResult } from './idempotency-store.js';
import type { Claim, StoreClient } from './store-client.js';

/** A key that this call owns. Its lease is renewed until the claim is saved, freed or ended. */
export class HeldClaim {
  /** Whether the key is, or may be, no longer ours. No further attempt may run then. */
  lost = false;
  private stopRenewing: () => Promise<unknown> | undefined;
  private ended = false;

  constructor(
    public claim: Claim,
    private readonly client: StoreClient,
    private readonly onEnd: () => void,
  ) {
    this.stopRenewing = this.keepAlive();
  }

  /** Resolves after the first try. The claim is held for as long as saving is tried again. */
  save(record: string): Promise<void> {
    return this.client.save(this.claim, record, () => {
      this.end();
    });
  }

  /** Gives the key up without a result. */
  async free(uncertain: boolean): Promise<void> {
    const { client, claim } = this;
    // A renewal that landed after this write would hold the key for another lease.
    await this.stopRenewing();
    await (uncertain ? client.leaveUnknown(claim) : client.release(claim));
    this.end();
  }

  /**
   * Gives the key up and claims it as a new owner, so that a commit of the old owner has either
   * landed, and is in the answer, or never can. Gives nothing if the store cannot say.
   */
  async fence(): Promise<ClaimResult | undefined> {
    const { client } = this;
    await this.stopRenewing();
    this.lost = true;
    const released = await client.release(this.claim);
    // The release has let the mirrors go.
    const successor = { ...this.claim, owner: randomUUID(), mirrors: undefined };
    const answer = await client.claim(successor).catch(() => undefined);
    if (answer?.state === 'claimed') {
      this.claim = successor;
      this.lost = false;
      this.stopRenewing = this.keepAlive();
    }
    // The one who is running may be the old owner.
    return answer?.state === 'running' && !released ? undefined : answer;
  }

  end(): void {
    if (this.ended) return;
    this.ended = true;
    void this.stopRenewing();
    this.onEnd();
  }

  private keepAlive(): () => Promise<unknown> | undefined {
    const { claim } = this;
    return this.client.keepAlive(claim, () => {
      if (this.claim === claim) this.lost = true;
    });
  }
}
