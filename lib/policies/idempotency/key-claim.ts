import type { Services } from '../../contract/index.js';
import type { ClaimResult, IdempotencyClaim } from './idempotency-store.js';
import type { Address, EarlierAddress, KeyIdentity } from './identify.js';
import { mirrorLabel, readLabel, withSubject } from './label.js';
import { conflictBetween, OTHER_REQUEST, type Provenance, provenanceIn } from './provenance.js';
import { notesIn } from './steps/line.js';
import type { Claim, StoreClient } from './store-client.js';

export interface ClaimReply {
  readonly claim: Claim;
  readonly answer: ClaimResult;
  /** For a `mismatch`: why, where that is known. */
  readonly conflict?: string;
}

/** All who only look at a key do so as one owner, so that they are not in each other's way. */
const LOOKING = { owner: 'look', leaseMs: 1, ttlMs: 1, label: undefined };

function callerIn(answer: ClaimResult): Partial<Provenance> | undefined {
  if (answer.state === 'done') return provenanceIn(answer.record);
  return answer.state === 'claimed' ? notesIn(answer.steps)?.caller : undefined;
}

/** Claims a call's key, and makes sure that no record of it lies under earlier settings. */
export class KeyClaim {
  constructor(
    private readonly client: StoreClient,
    private readonly identity: KeyIdentity,
    private readonly provenance: Provenance,
    private readonly services: Services,
    private readonly method: string,
  ) {}

  place(terms: IdempotencyClaim): Promise<ClaimReply> {
    const own = this.claimAt(this.identity, terms);
    return this.identity.earlier.length === 0
      ? own
      : own.then((it) => this.lookAtEarlier(it, terms));
  }

  private async lookAtEarlier(own: ClaimReply, terms: IdempotencyClaim): Promise<ClaimReply> {
    if (own.answer.state !== 'claimed') return own;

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
    const { key, fingerprint } = address;
    let claim = key === terms.key ? terms : { ...terms, key, fingerprint };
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
    const conflict = this.conflictIn(answer, address, isChanged === true);
    if (conflict) {
      if (conflict !== OTHER_REQUEST)
        this.services.log.warnOnce(`${this.method} refused a key, as ${conflict}.`);
      if (answer.state === 'claimed') await this.giveBack(claim, answer.steps);
      return { claim, answer: { state: 'mismatch' }, conflict };
    }
    if (answer.state === 'claimed' && answer.steps)
      claim = await this.keepSubject(claim, answer.steps);
    return { claim, answer };
  }

  /** Why a record, or the steps that came with a claim, are not this call's. */
  private conflictIn(
    answer: ClaimResult,
    address: Address | EarlierAddress,
    isChanged: boolean,
  ): string | undefined {
    const stored = callerIn(answer);
    if (!stored && !isChanged) return undefined;
    const { job, fingerprint: own } = this.identity;
    const isSameJob = job !== undefined && stored?.job === job.mark;
    const isOfAnyJob = 'isOfAnyJob' in address && address.isOfAnyJob;
    const mustBeSameJob = isChanged
      ? answer.state === 'done' || stored?.job
      : isOfAnyJob && stored?.job;
    if (mustBeSameJob && !isSameJob) return OTHER_REQUEST;
    // A mirror's record has the fingerprint of the key that it was made under.
    const fingerprint =
      isSameJob || stored?.fingerprint === own ? stored.fingerprint : address.fingerprint;
    const { provenance } = this;
    return conflictBetween(
      stored,
      fingerprint === own ? provenance : { ...provenance, fingerprint },
    );
  }

  /** Steps stay their first user's, whoever resumes them, so that `erase` finds them. */
  private async keepSubject(
    claim: IdempotencyClaim,
    steps: readonly string[] | undefined,
  ): Promise<IdempotencyClaim> {
    const subject = notesIn(steps)?.subject;
    if (!subject || !claim.label || readLabel(claim.label).subject === subject) return claim;
    const relabelled = { ...claim, label: withSubject(claim.label, subject) };
    await this.client.claim(relabelled);
    return relabelled;
  }

  private async giveBack(
    claim: IdempotencyClaim,
    steps: readonly string[] | undefined,
  ): Promise<void> {
    await this.client.release(await this.keepSubject(claim, steps));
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
      label: terms.label && mirrorLabel(terms.label, this.identity.key),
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
    if (address.isOfAnyJob && answer.state === 'mismatch') return undefined;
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
