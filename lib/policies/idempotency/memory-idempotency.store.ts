import * as v from 'valibot';
import { now, type Numeric } from '../../contract/index.js';
import { LinkedList, type ListNode } from '../../support/collections/linked-list.js';
import { options, parse, wholeNumber } from '../../support/options.js';
import {
  claimed,
  type ClaimResult,
  type IdempotencyClaim,
  type IdempotencyStore,
  type StoredKey,
} from './idempotency-store.js';

export interface MemoryIdempotencyStoreOptions {
  /** How many keys it holds before it refuses new ones. Default: 100,000. */
  maxKeys?: Numeric;
  /** How many characters of results it holds before it refuses new keys. Default: 256 million. */
  maxSize?: Numeric;
}

const schema = options({
  maxKeys: v.optional(wholeNumber(1, 16_000_000), 100_000),
  maxSize: v.optional(wholeNumber(1, Number.MAX_SAFE_INTEGER), 256_000_000),
});

/** More than one, so that expiry outpaces claims; few, so that no claim pays for a backlog. */
const EXPIRED_PER_CLAIM = 4;
const MAX_IDLE_LIFETIMES = 64;
const NO_STEPS: readonly string[] = [];

interface Entry {
  readonly key: string;
  /** None after a known failure that left steps. */
  owner: string | undefined;
  readonly fingerprint: string;
  readonly recovered: boolean;
  label: string;
  steps: readonly string[];
  leaseEndsAt: number;
  expiresAt: number;
  record?: string;
  queue?: LinkedList<Entry>;
  place?: ListNode<Entry>;
}

/** Keeps records in this process, and loses them with it. When full it refuses new keys. */
export class MemoryIdempotencyStore implements IdempotencyStore {
  private readonly limits: v.InferOutput<typeof schema>;
  private readonly entries = new Map<string, Entry>();
  /** Entries of one lifetime expire in the order they were written. */
  private readonly byLifetime = new Map<number, LinkedList<Entry>>();
  private size = 0;

  constructor(limits: MemoryIdempotencyStoreOptions = {}) {
    this.limits = parse(schema, limits, 'MemoryIdempotencyStore');
  }

  claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    this.dropExpired();
    const found = this.live(claim.key);
    const answer = found && answerFor(found, claim);
    if (answer?.state === 'claimed' && found) {
      found.label = claim.label ?? '';
      this.lease(found, claim);
    }
    if (answer) return Promise.resolve(answer);

    const { maxKeys, maxSize } = this.limits;
    if (!found && (this.entries.size >= maxKeys || this.size >= maxSize)) {
      const limit = this.size >= maxSize ? `maxSize (${maxSize})` : `maxKeys (${maxKeys})`;
      return Promise.reject(new Error(`MemoryIdempotencyStore is full: it has reached ${limit}`));
    }
    if (found) this.drop(found);
    const { key, owner, fingerprint, label = '' } = claim;
    const recovered = found?.owner !== undefined;
    const steps = found?.steps ?? NO_STEPS;
    const entry = {
      key,
      owner,
      fingerprint,
      recovered,
      label,
      steps,
      leaseEndsAt: 0,
      expiresAt: 0,
    };
    this.entries.set(key, entry);
    this.size += sizeOf(entry);
    this.lease(entry, claim);
    return Promise.resolve(claimed(recovered, steps));
  }

  renew(claim: IdempotencyClaim): Promise<boolean> {
    const entry = this.owned(claim);
    if (entry && entry.record === undefined) this.lease(entry, claim);
    return Promise.resolve(entry !== undefined);
  }

  complete(claim: IdempotencyClaim, record: string): Promise<boolean> {
    const entry = this.owned(claim);
    if (entry) this.finish(entry, claim, record);
    return Promise.resolve(entry !== undefined);
  }

  release(claim: IdempotencyClaim): Promise<void> {
    const entry = this.owned(claim);
    if (entry && entry.record === undefined) {
      if (entry.recovered) this.lease(entry, { ...claim, leaseMs: 0 });
      else this.free(entry, claim);
    }
    return Promise.resolve();
  }

  checkpoint(claim: IdempotencyClaim, steps: readonly string[]): Promise<boolean> {
    const entry = this.owned(claim);
    if (!entry || entry.record !== undefined) return Promise.resolve(false);
    entry.steps = [...entry.steps, ...steps];
    this.size += sizeOf({ steps });
    return Promise.resolve(true);
  }

  inspect(key: string): Promise<StoredKey | undefined> {
    const entry = this.live(key);
    if (!entry) return Promise.resolve(undefined);
    const { owner = '', label, steps, record, expiresAt } = entry;
    const expiresInMs = expiresAt - now();
    return Promise.resolve({ state: stateOf(entry), owner, label, steps, record, expiresInMs });
  }

  async *find(tag: string, state?: 'unknown'): AsyncIterable<string> {
    for (const entry of [...this.entries.values()]) {
      const isTagged = entry.label.split(' ', 1).join().includes(tag);
      const stored = isTagged ? await this.inspect(entry.key) : undefined;
      if (stored && (state ?? stored.state) === stored.state) yield entry.key;
    }
  }

  overrule(claim: IdempotencyClaim, seenOwner: string, record?: string): Promise<boolean> {
    const entry = this.live(claim.key);
    if (!entry || (entry.owner ?? '') !== seenOwner || stateOf(entry) === 'running') {
      return Promise.resolve(false);
    }
    if (record === undefined) this.free(entry, claim);
    else this.finish(entry, claim, record);
    return Promise.resolve(true);
  }

  private finish(
    entry: Entry,
    { owner, label = '', ttlMs }: IdempotencyClaim,
    record: string,
  ): void {
    this.size += record.length - sizeOf(entry);
    entry.owner = owner;
    entry.label = label;
    entry.steps = NO_STEPS;
    entry.record = record;
    this.keep(entry, ttlMs);
  }

  private free(entry: Entry, claim: IdempotencyClaim): void {
    entry.owner = undefined;
    if (entry.steps.length > 0) this.lease(entry, { ...claim, leaseMs: 0 });
    else this.drop(entry);
  }

  private live(key: string): Entry | undefined {
    const entry = this.entries.get(key);
    if (!entry || entry.expiresAt > now()) return entry;
    this.drop(entry);
    return undefined;
  }

  private owned({ key, owner }: IdempotencyClaim): Entry | undefined {
    const entry = this.live(key);
    return entry?.owner === owner ? entry : undefined;
  }

  private lease(entry: Entry, { leaseMs, ttlMs }: IdempotencyClaim): void {
    entry.leaseEndsAt = now() + leaseMs;
    this.keep(entry, leaseMs + ttlMs);
  }

  private keep(entry: Entry, lifetimeMs: number): void {
    if (entry.place) entry.queue?.remove(entry.place);
    let queue = this.byLifetime.get(lifetimeMs);
    if (!queue) {
      this.forgetUnusedLifetimes();
      this.byLifetime.set(lifetimeMs, (queue = new LinkedList()));
    }
    entry.expiresAt = now() + lifetimeMs;
    entry.queue = queue;
    entry.place = queue.push(entry);
  }

  private forgetUnusedLifetimes(): void {
    if (this.byLifetime.size < MAX_IDLE_LIFETIMES) return;
    for (const [lifetimeMs, queue] of this.byLifetime) {
      if (queue.size === 0) this.byLifetime.delete(lifetimeMs);
    }
  }

  private drop(entry: Entry): void {
    if (entry.place) entry.queue?.remove(entry.place);
    this.entries.delete(entry.key);
    this.size -= sizeOf(entry);
  }

  private dropExpired(): void {
    const time = now();
    for (const queue of this.byLifetime.values()) {
      for (let dropped = 0; queue.first && queue.first.expiresAt <= time; dropped++) {
        if (dropped >= EXPIRED_PER_CLAIM && this.size < this.limits.maxSize) break;
        this.drop(queue.first);
      }
    }
  }
}

function sizeOf({ steps, record }: Pick<Entry, 'steps' | 'record'>): number {
  return steps.reduce((sum, step) => sum + step.length, record?.length ?? 0);
}

function stateOf({ record, owner, leaseEndsAt }: Entry): StoredKey['state'] {
  if (record !== undefined) return 'done';
  if (owner === undefined) return 'failed';
  return leaseEndsAt > now() ? 'running' : 'unknown';
}

/** Nothing, if the claim takes the key over. */
function answerFor(entry: Entry, claim: IdempotencyClaim): ClaimResult | undefined {
  if (entry.fingerprint && claim.fingerprint && entry.fingerprint !== claim.fingerprint) {
    return { state: 'mismatch' };
  }
  if (entry.record !== undefined) return { state: 'done', record: entry.record };
  if (entry.owner === claim.owner) return claimed(entry.recovered, entry.steps);
  if (entry.leaseEndsAt > now()) return { state: 'running' };
  return claim.takeOver || entry.owner === undefined ? undefined : { state: 'unknown' };
}
