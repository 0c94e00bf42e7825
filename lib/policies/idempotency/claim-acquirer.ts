import {
  type Call,
  openTransaction,
  routeOf,
  sleep,
  unlessCancelled,
} from '../../contract/index.js';
import { ignore } from '../../util/objects.js';
import type { IdempotencyClaim } from './idempotency-store.js';
import { IdempotencyError } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import type { ClaimReply, KeyClaim } from './key-claim.js';
import { type Bidder, type LocalClaims, waitBehind } from './local-claims.js';
import type { StoreClient } from './store-client.js';

const DEFAULT_WAIT_MS = 30_000;
const FIRST_POLL_MS = 20;
const LONGEST_POLL_MS = 500;
const RUNNING = { state: 'running' } as const;

/**
 * Claims keys, again and again while another owner is running and `wait` allows. Of the duplicates
 * in one process only the first in line asks again, so that a failure does not set them all off.
 */
export class ClaimAcquirer {
  constructor(
    private readonly settings: IdempotentSettings,
    private readonly client: StoreClient,
    private readonly local: LocalClaims,
  ) {}

  async acquire(
    call: Call,
    claim: IdempotencyClaim,
    keyClaim: KeyClaim | undefined,
  ): Promise<{ readonly reply: ClaimReply; readonly askedAt: number }> {
    const { local } = this;
    const { key } = claim;
    const { wait, http } = this.settings;
    const waitUntil = call.now + (wait ?? (http && routeOf(call) ? 0 : DEFAULT_WAIT_MS));
    const bidder = local.join(key);
    try {
      for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(LONGEST_POLL_MS, pollMs * 2)) {
        const askedAt = call.now;
        const owner = local.ownerOf(claim);
        const record = owner?.recordIn(openTransaction());
        if (record !== undefined)
          return { reply: { claim, answer: { state: 'done', record } }, askedAt };

        const isFirst = local.firstFor(key) === bidder;
        const isUnbidden = !bidder.mayAsk;
        const asks = !owner && (isFirst || bidder.mayAsk);
        bidder.isWoken = bidder.mayAsk = false;
        const reply = asks
          ? await this.claimOnce(call, claim, keyClaim)
          : { claim, answer: RUNNING };
        const { state } = reply.answer;
        if (isUnbidden && (state === 'done' || state === 'unknown')) local.wakeAll(key);
        const leftMs = waitUntil - call.now;
        if (state !== 'running' || leftMs <= 0 || call.services.stopped) return { reply, askedAt };
        const [waiter, holder] = [openTransaction()?.root, owner?.parkedIn];
        const stopWaiting =
          waiter && holder && waiter !== holder ? waitBehind(waiter, holder) : ignore;
        if (!stopWaiting) return { reply, askedAt };
        await this.pause(call, bidder, isFirst ? Math.min(pollMs, leftMs) : leftMs).finally(
          stopWaiting,
        );
      }
    } finally {
      local.leave(key, bidder);
    }
  }

  private async pause(call: Call, bidder: Bidder, ms: number): Promise<void> {
    await sleep(call, bidder.isWoken ? 0 : ms, (wake) => {
      bidder.onWake = wake;
      return undefined;
    });
  }

  private async claimOnce(
    call: Call,
    claim: IdempotencyClaim,
    keyClaim: KeyClaim | undefined,
  ): Promise<ClaimReply> {
    const { client } = this;
    const place = (): Promise<ClaimReply> =>
      keyClaim?.place(claim) ?? client.claim(claim).then((answer) => ({ claim, answer }));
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
}
