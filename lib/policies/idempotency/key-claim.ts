import type { Services } from '../../contract/index.js';
import type { ClaimResult, IdempotencyClaim } from './idempotency-store.js';
import type { Address, EarlierAddress, KeyIdentity } from './identify.js';
import { conflictBetween, OTHER_REQUEST, type Provenance, provenanceIn } from './provenance.js';
import type { Claim, StoreClient } from './store-client.js';

export interface ClaimReply {
  readonly claim: Claim;
  readonly answer: ClaimResult;
  /** For a `mismatch`: why, where that is known. */
  readonly conflict?: string;
}

/** All who only look at a key do so as one owner, so that they are not in each other's way. */
const LOOKING = { owner: 'look', leaseMs: 1, ttlMs: 1, label: undefined };

/** Claims a call's key, and makes sure that no record of it lies under earlier settings. */
export class KeyClaim {
  constructor(
    private readonly client: StoreClient,
    private readonly identity: KeyIdentity,
    private readonly provenance: Provenance,
    private readonly services: Services,
    private readonly method: string,
  ) {}

  async place(terms: IdempotencyClaim): Promise<ClaimReply> {
    const own = await this.claimAt(this.identity, terms);
    if (own.answer.state !== 'claimed' || this.identity.earlier.length === 0) return own;

    const mirrors: IdempotencyClaim[] = [];
    const claim = { ...own.claim, mirrors };
    const steps = [...(own.answer.steps ?? [])];
    let found: ClaimReply | undefined;
    try {
      for (const address of this.identity.earlier) {
        found = await this.lookAt(address, terms, own.answer.recovered, { mirrors, steps });
        if (found) break;
      }
    } catch (error) {
      void this.client.release(claim);
      throw error;
    }
    if (!found) return { claim, answer: { ...own.answer, steps } };
    await this.client.release(claim);
    return found;
  }

  private async claimAt(address: Address, terms: IdempotencyClaim): Promise<ClaimReply> {
    let claim = { ...terms, key: address.key, fingerprint: address.fingerprint };
    let answer = await this.client.claim(claim);
    const plain = answer.state === 'mismatch' && address.plainFingerprint();
    if (plain && plain !== claim.fingerprint) {
      claim = { ...claim, fingerprint: plain };
      answer = await this.client.claim(claim);
    }
    const { job } = this.identity;
    // A job that has changed its own data is still the job that claimed the key.
    const isChanged = answer.state === 'mismatch' && job?.hasRunBefore && address === this.identity;
    if (isChanged) {
      claim = { ...claim, fingerprint: '' };
      answer = await this.client.claim(claim);
    }
    const stored = answer.state === 'done' ? provenanceIn(answer.record) : undefined;
    const isSameJob = job !== undefined && stored?.job === job.mark;
    if (isChanged && answer.state === 'done' && !isSameJob)
      return { claim, answer: { state: 'mismatch' } };
    // A mirror's record has the fingerprint of the key that it was made under.
    const { fingerprint } =
      stored && (isSameJob || stored.fingerprint === this.identity.fingerprint) ? stored : address;
    const conflict = conflictBetween(stored, { ...this.provenance, fingerprint });
    if (conflict && conflict !== OTHER_REQUEST)
      this.services.log.warnOnce(`${this.method} refused a key, as ${conflict}.`);
    return conflict ? { claim, answer: { state: 'mismatch' }, conflict } : { claim, answer };
  }

  /** Gives what decides the call in place of its own claim, if anything there does. */
  private async lookAt(
    address: EarlierAddress,
    terms: IdempotencyClaim,
    isRecovered: boolean,
    { mirrors, steps }: { mirrors: IdempotencyClaim[]; steps: string[] },
  ): Promise<ClaimReply | undefined> {
    const { isAssumed, isShared } = address;
    const reply = await this.claimAt(address, {
      ...terms,
      ...(isAssumed && LOOKING),
      takeOver: false,
    });
    const { answer, claim } = reply;
    if (answer.state === 'claimed' && !isAssumed) {
      // It is held, so that an instance which still has the earlier settings finds it.
      mirrors.push(claim);
      steps.push(...(answer.steps ?? []));
      return undefined;
    }
    if (answer.state === 'claimed' && !answer.steps) {
      await this.client.release(claim);
      return undefined;
    }
    // Steps that may be another tenant's can be neither used nor ignored.
    if (answer.state === 'claimed')
      await this.client.leaveUnknown({ ...claim, ttlMs: terms.ttlMs });
    const isOthers =
      answer.state === 'mismatch' ||
      (answer.state === 'done' && provenanceIn(answer.record)?.isOwned === true);
    if (isShared && isOthers) return undefined;
    // Only a record that names no job, from format 1, may be this job's.
    const isOtherJobs =
      answer.state === 'mismatch' ||
      (answer.state === 'done' && provenanceIn(answer.record)?.job !== undefined);
    if (address.isOfAnyJob && isOtherJobs) return undefined;
    // Then it is the mirror of our own run that was cut short.
    if (answer.state === 'unknown' && isRecovered) return undefined;
    if (answer.state === 'running') return reply;
    if (!isAssumed) return answer.state === 'unknown' ? this.claimAt(address, terms) : reply;

    this.services.log.warnOnce(
      `${this.method} refuses a key that was used before \`tenant\` was set, as its record does not ` +
        'say whose it is. To replay such records, set `previous: [{ tenant: false }]` for one `ttl`.',
    );
    return { claim, answer: { state: 'unknown' } };
  }
}
