import { randomUUID } from 'node:crypto';
import { now, type Transaction, type Writes } from '../../contract/index.js';
import type { ClaimResult } from './idempotency-store.js';
import type { Claim, StoreClient } from './store-client.js';

/** What the holder of a claim hears of it. */
export interface ClaimListener {
  /** Its record waits for a transaction. */
  onParked(): void;
  onUnknown(): void;
  onEnd(): void;
}

interface Parked {
  readonly transaction: Writes;
  record: string;
}

/** A key that this call owns. Its lease is renewed until the claim is saved, freed or ended. */
export class HeldClaim {
  /** Whether the key is, or may be, no longer ours. No further attempt may run then. */
  lost = false;
  /** Whether its outcome has been decided, so that no step may begin. */
  isSettled = false;
  /** What the method has written in its caller's transaction. Its record shares that fate. */
  boundTo: Writes | undefined;
  private parked: Parked | undefined;
  private savedSteps: number;
  private checkpoints: Promise<unknown> = Promise.resolve();
  private stopRenewing: () => Promise<unknown> | undefined;
  private ended = false;

  constructor(
    public claim: Claim,
    private readonly client: StoreClient,
    private readonly listener: ClaimListener,
    /** The lines of its finished steps. `checkpoint` stores those that are added. */
    readonly steps: string[],
    private readonly isTransactional: boolean,
    /** When its lease was last asked for. A process that was frozen reads the answer much later. */
    private renewedAt: number,
  ) {
    this.savedSteps = steps.length;
    this.stopRenewing = this.keepAlive();
  }

  /** Whether its lease holds, by this process's clock. */
  get isLive(): boolean {
    return !this.lost && now() < this.renewedAt + this.claim.leaseMs;
  }

  /** The record that only a duplicate in the same transaction may see so far. */
  recordIn(transaction: Transaction | undefined): string | undefined {
    const { parked } = this;
    const isVisible =
      parked && !parked.transaction.fate && parked.transaction.root === transaction?.root;
    return isVisible ? parked.record : undefined;
  }

  /** Resolves after the first try. The claim is held for as long as saving is tried again. */
  async save(record: string, hasActed = true): Promise<void> {
    this.isSettled = true;
    const { boundTo, parked } = this;
    if (parked && !parked.transaction.fate) {
      parked.record = record;
    } else if (!boundTo || boundTo.fate === 'committed') {
      await this.write(record);
    } else if (!parked) {
      // What the method did outside the database is not undone.
      await this.park(boundTo, record, (last) => this.write(last), hasActed);
    }
  }

  /** Keeps the claim until the transaction that has its writes ends. */
  async park(
    transaction: Writes,
    record: string,
    onCommit: (record: string) => Promise<void>,
    isUnknownIfUndone: boolean,
  ): Promise<void> {
    const parked = (this.parked = { transaction, record });
    this.boundTo = transaction;
    this.listener.onParked();
    await transaction.onEnd((fate) =>
      fate === 'committed' ? onCommit(parked.record) : this.free(isUnknownIfUndone),
    );
  }

  /** The transaction that its record waits for, or has waited for. */
  get parkedIn(): Transaction | undefined {
    return this.parked?.transaction.root;
  }

  /** Whether the key is still ours. If the lease may have lapsed, the store is asked. */
  async confirm(): Promise<boolean> {
    for (let tries = 0; tries < 2 && !(this.lost || this.isLive || this.isSettled); tries++) {
      await this.onRenewal(now(), await this.client.renew(this.claim));
    }
    return !this.lost;
  }

  /** Stores the steps that are new. False if the claim has another owner. */
  checkpoint(): Promise<boolean> {
    const send = async (): Promise<boolean> => {
      const { steps, savedSteps } = this;
      const count = steps.length;
      if (this.lost || savedSteps === count) return !this.lost;
      const isStored =
        (await this.client.checkpoint(this.claim, steps.slice(savedSteps))) ||
        ((await this.regain()) &&
          (await this.client.checkpoint(this.claim, steps.slice(0, count))));
      if (!isStored) return false;
      this.savedSteps = count;
      return true;
    };
    return (this.checkpoints = this.checkpoints.then(send, send));
  }

  /** Gives the key up without a result. */
  async free(uncertain: boolean): Promise<void> {
    this.isSettled = true;
    const { client } = this;
    // A step that the next run does not find would be repeated in silence.
    const isUnknown =
      (this.savedSteps < this.steps.length && !(await this.checkpoint().catch(() => false))) ||
      uncertain;
    // A renewal that landed after this write would hold the key for another lease.
    await this.stopRenewing();
    await (isUnknown ? client.leaveUnknown(this.claim) : client.release(this.claim));
    if (isUnknown && !this.lost) this.listener.onUnknown();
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
    this.renewedAt = now();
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
    this.ended = this.isSettled = true;
    void this.stopRenewing();
    this.listener.onEnd();
  }

  /** Stores a record, whatever has become of any transaction. */
  write(record: string): Promise<void> {
    return this.client.save(this.claim, record, this.end.bind(this), this.regain.bind(this));
  }

  /** A store that has lost a claim, as in a failover, takes it again unless another has it by now. */
  private async regain(): Promise<boolean> {
    const mayRegain = !this.ended && !this.lost && !this.isTransactional;
    const answer = mayRegain
      ? await this.client.claim({ ...this.claim, takeOver: false })
      : undefined;
    // Steps that we have not seen are those of an owner that came after us.
    const isOurs =
      answer?.state === 'claimed' && (answer.steps ?? []).every((it) => this.steps.includes(it));
    if (isOurs) this.savedSteps = 0;
    else this.lost = true;
    if (!isOurs && answer?.state === 'claimed') await this.client.release(this.claim);
    return !this.lost;
  }

  private keepAlive(): () => Promise<unknown> | undefined {
    const { claim } = this;
    return this.client.keepAlive(claim, async (askedAt, isOwner) => {
      if (this.claim === claim && (await this.onRenewal(askedAt, isOwner)) && !isOwner)
        await this.checkpoint();
    });
  }

  private async onRenewal(askedAt: number, isOwner: boolean): Promise<boolean> {
    if (!isOwner && !(await this.regain())) return false;
    this.renewedAt = Math.max(this.renewedAt, askedAt);
    return true;
  }
}
