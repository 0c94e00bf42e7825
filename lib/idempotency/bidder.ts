import type { Call } from '../core/call.js';
import { ignore } from '../core/types.js';
import { sleep, unlessCancelled } from '../core/wait.js';
import type { Bid, KeyBid } from './key-bid.js';
import type { IdempotencyClaim } from './idempotency-store.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import type { StoreClient } from './store-client.js';

const DEFAULT_WAIT_MS = 30_000;
const FIRST_POLL_MS = 20;
const LONGEST_POLL_MS = 500;

/** Bids for keys, again and again while another owner is running and `wait` allows. */
export class Bidder {
  /** Duplicates in this process, by key, which need not wait for their next poll. */
  private readonly waiting = new Map<string, Set<() => void>>();

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly client: StoreClient,
  ) {}

  async bid(call: Call, claim: IdempotencyClaim, keyBid: KeyBid | undefined): Promise<Bid> {
    const { invocation } = call;
    const { wait, http } = this.settings;
    const waitUntil = invocation.now + (wait ?? (http && invocation.route ? 0 : DEFAULT_WAIT_MS));
    for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(LONGEST_POLL_MS, pollMs * 2)) {
      const owner = { finished: false, wake: ignore };
      const stopWatching = this.watch(claim.key, () => {
        owner.finished = true;
        owner.wake();
      });
      try {
        const bid = await this.bidOnce(call, claim, keyBid);
        const leftMs = waitUntil - invocation.now;
        if (bid.answer.state !== 'running' || leftMs <= 0 || invocation.site.host.stopped)
          return bid;
        await sleep(call, owner.finished ? 0 : Math.min(pollMs, leftMs), (wake) => {
          owner.wake = wake;
          return undefined;
        });
      } finally {
        stopWatching();
      }
    }
  }

  /** Tells the duplicates that wait here that the key's owner has finished. */
  wake(key: string): void {
    for (const listener of this.waiting.get(key) ?? []) listener();
  }

  private async bidOnce(
    call: Call,
    claim: IdempotencyClaim,
    keyBid: KeyBid | undefined,
  ): Promise<Bid> {
    const { client } = this;
    const place = async (): Promise<Bid> =>
      keyBid?.place(claim) ?? { claim, answer: await client.claim(claim) };
    let pending: Promise<Bid> | undefined;
    try {
      return await unlessCancelled(call, () => (pending = place()));
    } catch (error) {
      if (!call.cancellation) {
        throw new IdempotencyError('STORE_UNAVAILABLE', this.settings.name, error);
      }
      pending
        ?.then((bid) => bid.answer.state === 'claimed' && client.release(bid.claim))
        .catch(ignore);
      throw error;
    }
  }

  private watch(key: string, listener: () => void): () => void {
    const listeners = this.waiting.get(key) ?? new Set();
    this.waiting.set(key, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.waiting.delete(key);
    };
  }
}
