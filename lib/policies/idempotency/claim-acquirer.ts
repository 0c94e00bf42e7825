import { type Call, routeOf, sleep, unlessCancelled } from '../../contract/index.js';
import { ignore } from '../../util/objects.js';
import type { IdempotencyClaim } from './idempotency-store.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import type { ClaimReply, KeyClaim } from './key-claim.js';
import type { StoreClient } from './store-client.js';

const DEFAULT_WAIT_MS = 30_000;
const FIRST_POLL_MS = 20;
const LONGEST_POLL_MS = 500;

/** Claims keys, again and again while another owner is running and `wait` allows. */
export class ClaimAcquirer {
  /** Duplicates in this process, by key, which need not wait for their next poll. */
  private readonly waiting = new Map<string, Set<() => void>>();

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly client: StoreClient,
  ) {}

  async acquire(
    call: Call,
    claim: IdempotencyClaim,
    keyClaim: KeyClaim | undefined,
  ): Promise<ClaimReply> {
    const { wait, http } = this.settings;
    const waitUntil = call.now + (wait ?? (http && routeOf(call) ? 0 : DEFAULT_WAIT_MS));
    for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(LONGEST_POLL_MS, pollMs * 2)) {
      const owner = { finished: false, wake: ignore };
      const stopWatching = this.watch(claim.key, () => {
        owner.finished = true;
        owner.wake();
      });
      try {
        const reply = await this.claimOnce(call, claim, keyClaim);
        const leftMs = waitUntil - call.now;
        if (reply.answer.state !== 'running' || leftMs <= 0 || call.services.stopped) return reply;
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

  private async claimOnce(
    call: Call,
    claim: IdempotencyClaim,
    keyClaim: KeyClaim | undefined,
  ): Promise<ClaimReply> {
    const { client } = this;
    const place = async (): Promise<ClaimReply> =>
      keyClaim?.place(claim) ?? { claim, answer: await client.claim(claim) };
    let pending: Promise<ClaimReply> | undefined;
    try {
      return await unlessCancelled(call, () => (pending = place()));
    } catch (error) {
      if (!call.cancellation) {
        throw new IdempotencyError('STORE_UNAVAILABLE', this.settings.name, error);
      }
      pending
        ?.then((reply) => reply.answer.state === 'claimed' && client.release(reply.claim))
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
