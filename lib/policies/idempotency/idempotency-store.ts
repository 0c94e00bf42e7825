/** One caller's bid for one key. */
export interface IdempotencyClaim {
  /** 64 hex digits: a hash of the namespace, the scope and the caller's key. */
  readonly key: string;
  /** Unique to this bid. Every write after the claim must check it. */
  readonly owner: string;
  /** A hash of the request, or `''` where the check is off. */
  readonly fingerprint: string;
  /** How long, from now, the claim holds unless it is renewed. */
  readonly leaseMs: number;
  /** How long a result is kept. A record without one is kept this long past its lease. */
  readonly ttlMs: number;
  /** Whether this bid may take a key whose lease has lapsed without a result. */
  readonly takeOver: boolean;
  /** One line of text for `inspect` and `find`. `claim`, `complete` and `overrule` store it. */
  readonly label?: string;
  /** How long the caller waits for an answer. Only a release is worth sending after that. */
  readonly timeoutMs?: number;
}

/** What a store holds under one key. */
export interface StoredKey {
  /** `unknown`: the lease has lapsed without a result. `failed`: it is free, and has steps. */
  readonly state: 'running' | 'done' | 'unknown' | 'failed';
  readonly owner: string;
  readonly label: string;
  readonly steps: readonly string[];
  readonly record?: string;
  readonly expiresInMs: number;
}

export type ClaimResult =
  /** The key is this owner's. `recovered`: it was taken over, so an earlier run may have acted. */
  | { readonly state: 'claimed'; readonly recovered: boolean; readonly steps?: readonly string[] }
  /** Another owner's lease holds. */
  | { readonly state: 'running' }
  | { readonly state: 'done'; readonly record: string }
  /** The lease has lapsed without a result, and the bid may not take over. */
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
  /** Is called at boot if a method is `transactional`, and throws if that cannot work. */
  verify?(application: { readonly hasTransactionHost: boolean }): Promise<void>;

  /**
   * For steps: adds lines of text to a claim that has no result. False if not the owner. Every later
   * owner gets them as `steps`, until the key expires or has a result. A release keeps them, and
   * the fingerprint.
   */
  checkpoint?(claim: IdempotencyClaim, steps: readonly string[]): Promise<boolean>;

  /** For support and erasure, with the next two: reads a key and changes nothing. */
  inspect?(key: string): Promise<StoredKey | undefined>;
  /** The keys with `tag` in the first word of their label; only those in `state`, if it is given. */
  find?(tag: string, state?: 'unknown'): AsyncIterable<string>;
  /**
   * Takes a key from `seenOwner`, unless a lease holds or it has another owner by now. With a record
   * it is done, and keeps its fingerprint. Without, it is freed as after a known failure.
   */
  overrule?(claim: IdempotencyClaim, seenOwner: string, record?: string): Promise<boolean>;
}

/** A store gave up on a command before it had sent it, so nothing needs to be undone. */
export class NotSentError extends Error {
  override readonly name = 'NotSentError';
}

export function claimed(recovered: boolean, steps: readonly string[]): ClaimResult {
  return steps.length > 0
    ? { state: 'claimed', recovered, steps }
    : { state: 'claimed', recovered };
}
