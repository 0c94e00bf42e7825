import assert from 'node:assert/strict';
import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import type {
  ClaimResult,
  IdempotencyClaim,
  IdempotencyStore,
} from '../policies/idempotency/idempotency-store.js';

export type Rules = Record<string, (trial: Trial) => Promise<void>>;
type Terms = Partial<IdempotencyClaim>;

/** Longer than any test, however slow its machine. */
export const LONG_MS = 600_000;
/** Under the 5 s that Jest and Vitest give a test, so that our message is the one shown. */
const PATIENCE_MS = 4000;
const POLL_MS = 20;

export const CLAIMED: ClaimResult = { state: 'claimed', recovered: false };
export const RECOVERED: ClaimResult = { state: 'claimed', recovered: true };
export const RUNNING: ClaimResult = { state: 'running' };
export const UNKNOWN: ClaimResult = { state: 'unknown' };
export const MISMATCH: ClaimResult = { state: 'mismatch' };
export const done = (record: string): ClaimResult => ({ state: 'done', record });

export const randomHash = (): string => randomBytes(32).toString('hex');

/** One store, and one new key to try a rule on. */
export class Trial {
  private readonly key = randomHash();
  private readonly fingerprint = randomHash();

  constructor(readonly store: IdempotencyStore) {}

  /** A new owner's bid for the key. */
  bid(terms: Terms = {}): IdempotencyClaim {
    const { key, fingerprint } = this;
    const defaults = { leaseMs: LONG_MS, ttlMs: LONG_MS, takeOver: true };
    return { key, fingerprint, owner: randomUUID(), ...defaults, ...terms };
  }

  /** Bids, as a new owner unless the terms name one, and checks the answer. */
  async expect(expected: ClaimResult, terms?: Terms): Promise<IdempotencyClaim> {
    const bid = this.bid(terms);
    assertAnswer(await this.store.claim(bid), expected);
    return bid;
  }

  /** As `expect`, for an answer that time will bring. */
  async eventually(expected: ClaimResult, terms?: Terms): Promise<IdempotencyClaim> {
    const giveUpAt = performance.now() + PATIENCE_MS;
    for (;;) {
      const bid = this.bid(terms);
      const isLastTry = performance.now() > giveUpAt;
      const answer = await this.store.claim(bid);
      if (isLastTry || answer.state === expected.state || answer.state === 'claimed') {
        assertAnswer(answer, expected);
        return bid;
      }
      await delay(POLL_MS);
    }
  }

  /** The claim of an owner that has died, once its lease has lapsed. */
  async orphan(): Promise<IdempotencyClaim> {
    const claim = await this.expect(CLAIMED, { leaseMs: 1 });
    await this.eventually(UNKNOWN, { takeOver: false });
    return claim;
  }

  /** Of many bids at once, one must get `expected`, and the others be told that it runs. */
  async race(expected: ClaimResult, terms?: Terms): Promise<void> {
    const bids = Array.from({ length: 20 }, () => this.bid(terms));
    const answers = await Promise.all(bids.map((bid) => this.store.claim(bid)));
    const [winner, ...others] = answers.filter(({ state }) => state !== 'running');
    assert.ok(winner, 'none of the concurrent bids got the key');
    assert.equal(others.length, 0, `${others.length + 1} concurrent bids were not told 'running'`);
    assertAnswer(winner, expected);
  }
}

function assertAnswer(answer: ClaimResult, expected: ClaimResult): void {
  // Field by field: under Jest, a store's objects may be from another realm.
  const fields = Object.keys(expected).map((name): unknown[] => [name, Reflect.get(answer, name)]);
  assert.deepEqual(Object.fromEntries(fields), expected);
}
