/** One caller's reply for one key. */
export interface IdempotencyClaim {
  /** 64 hex digits: a hash of the namespace, the scope and the caller's key. */
  readonly key: string;
  /** Unique to this reply. Every write after the claim must check it. */
  readonly owner: string;
  /** A hash of the request, or `''` where the check is off. */
  readonly fingerprint: string;
  /** How long, from now, the claim holds unless it is renewed. */
  readonly leaseMs: number;
  /** How long a result is kept. A record without one is kept this long past its lease. */
  readonly ttlMs: number;
  /** Whether this reply may take a key whose lease has lapsed without a result. */
  readonly takeOver: boolean;
}

export type ClaimResult =
  /** The key is this owner's. `recovered`: it was taken over, so an earlier run may have acted. */
  | { readonly state: 'claimed'; readonly recovered: boolean }
  /** Another owner's lease holds. */
  | { readonly state: 'running' }
  | { readonly state: 'done'; readonly record: string }
  /** The lease has lapsed without a result, and the reply may not take over. */
  | { readonly state: 'unknown' }
  /** Both fingerprints are set, and differ. This goes before any other answer. */
  | { readonly state: 'mismatch' };

/**
 * Where claims and results live. Each method is atomic, and may be run twice or late for one
 * claim, as clients resend commands whose reply was lost.
 */
export interface IdempotencyStore {
  claim(claim: IdempotencyClaim): Promise<ClaimResult>;
  /** Sets the lease to `leaseMs` from now; 0 leaves the outcome unknown. False if not the owner. */
  renew(claim: IdempotencyClaim): Promise<boolean>;
  /** Stores the result, over an earlier one by the same owner. False if not the owner. */
  complete(claim: IdempotencyClaim, record: string): Promise<boolean>;
  /** Undoes a claim that has no result: frees the key, or if it was taken over, lapses its lease. */
  release(claim: IdempotencyClaim): Promise<void>;
  /**
   * For `transactional`: runs `work` in a new transaction, completes the claim in it with the
   * record that `work` gives, and commits. If `work` throws, it rolls back and rethrows that error;
   * if the claim has another owner by then, or already has a result, it rolls back and resolves
   * with false. Any other rejection leaves open whether it committed.
   */
  transact?(claim: IdempotencyClaim, work: () => Promise<string>): Promise<boolean>;
}
