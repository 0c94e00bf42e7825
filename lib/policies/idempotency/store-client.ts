import { backgroundTimer, now, type Services } from '../../contract/index.js';
import { TimerList } from '../../support/time/timer-list.js';
import { ignore } from '../../util/objects.js';
import {
  type ClaimResult,
  type IdempotencyClaim,
  type IdempotencyStore,
  NotSentError,
} from './idempotency-store.js';
import type { IdempotentSettings } from './idempotency.options.js';
import { readLabel } from './label.js';

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 5000;
/** Results that wait in memory for a store that is down. Past this, their leases lapse. */
const MAX_UNSAVED = 10_000;

/** A claim, with those that it holds under earlier settings. They end as it does. */
export interface Claim extends IdempotencyClaim {
  readonly mirrors?: readonly IdempotencyClaim[];
}

/** One method's use of a store: bounded waits, renewed leases and writes that are tried again. */
export class StoreClient {
  private readonly store: IdempotencyStore;
  private readonly timeouts: TimerList;
  private readonly renewals: TimerList;
  private unsaved = 0;

  constructor(
    settings: IdempotentSettings,
    private readonly services: Services,
    readonly onFailure: (error: unknown) => void,
  ) {
    this.store = settings.store;
    this.timeouts = new TimerList(settings.storeTimeout);
    this.renewals = new TimerList(Math.max(1, settings.lease / 3), false);
  }

  async claim(claim: IdempotencyClaim): Promise<ClaimResult> {
    const answer = this.send(() => this.store.claim(claim));
    try {
      return await this.bounded(() => answer);
    } catch (error) {
      this.onFailure(error);
      // It may have landed, or may still, with nobody to do the work.
      const undo = (reason: unknown): unknown =>
        reason instanceof NotSentError ||
        this.bounded(() => this.send(() => this.store.release(claim))).catch(ignore);
      void answer.then(undo, undo);
      throw error;
    }
  }

  /** Renews the lease until the returned function is called; for hung work, a day or the ttl. */
  keepAlive(
    claim: IdempotencyClaim,
    onAnswer: (askedAt: number, isOwner: boolean) => Promise<unknown>,
  ): () => Promise<unknown> | undefined {
    const endsAt = now() + Math.max(claim.ttlMs, 24 * 3600_000);
    let inFlight: Promise<unknown> | undefined;
    const renew = (): void => {
      if (now() >= endsAt) return;
      timer = this.renewals.start(now(), renew);
      inFlight = this.renew(claim).then(onAnswer.bind(null, now())).catch(this.onFailure);
    };
    let timer = this.renewals.start(now(), renew);
    return () => {
      this.renewals.stop(timer);
      return inFlight;
    };
  }

  /** Resolves after the first try. If that failed, it goes on trying until `done` is called. */
  save(
    claim: IdempotencyClaim,
    record: string,
    done: () => void,
    regain?: () => Promise<boolean>,
  ): Promise<void> {
    const giveUpAt = now() + claim.ttlMs;
    const complete = (): Promise<boolean> =>
      this.withMirrors(claim, (it) => this.store.complete(withoutDetails(it), record));
    const attempt = async (retryMs: number): Promise<void> => {
      try {
        if (!((await complete()) || ((await regain?.()) && (await complete())))) {
          this.onFailure(new Error('the claim was lost before its result was saved'));
        }
      } catch (error) {
        this.onFailure(error);
        if (now() < giveUpAt && !this.services.stopped && this.unsaved < MAX_UNSAVED) {
          this.unsaved++;
          backgroundTimer(retryMs, () => {
            this.unsaved--;
            void attempt(Math.min(LONGEST_RETRY_MS, retryMs * 2));
          });
          return;
        }
      }
      done();
    };
    return attempt(FIRST_RETRY_MS);
  }

  renew(claim: IdempotencyClaim): Promise<boolean> {
    return this.withMirrors(claim, (it) => this.store.renew(it));
  }

  checkpoint(claim: IdempotencyClaim, steps: readonly string[]): Promise<boolean> {
    return this.withMirrors(
      claim,
      async (it) => (await this.store.checkpoint?.(it, steps)) === true,
    );
  }

  /** If either of these fails, the lease lapses by itself, which errs on the safe side. */
  async release(claim: IdempotencyClaim): Promise<boolean> {
    try {
      await this.withMirrors(claim, (it) => this.store.release(it));
      return true;
    } catch (error) {
      this.onFailure(error);
      return false;
    }
  }

  async leaveUnknown(claim: IdempotencyClaim): Promise<void> {
    await this.withMirrors(claim, (it) => this.store.renew({ ...it, leaseMs: 0 })).catch(
      this.onFailure,
    );
  }

  /** Only the opening is bounded. A transaction that opens too late is rolled back unused. */
  async transact(claim: IdempotencyClaim, work: () => Promise<string>): Promise<boolean> {
    let opened = ignore;
    const opening = new Promise<void>((resolve) => (opened = resolve));
    const inTime = this.bounded(() => opening);
    const workIfInTime = (): Promise<string> => {
      opened();
      return inTime.then(work);
    };
    const committed = Promise.resolve().then(() =>
      this.store.transact?.(withoutDetails(claim), workIfInTime),
    );
    try {
      await Promise.race([inTime, committed]);
    } finally {
      opened();
    }
    return (await committed) === true;
  }

  /** Gives the mirrors of a claim the record that its transaction has committed. */
  async mirror({ mirrors = [] }: Claim, record: string): Promise<void> {
    await Promise.all(mirrors.map((mirror) => this.save(mirror, record, ignore)));
  }

  private withMirrors<T>(claim: Claim, write: (claim: IdempotencyClaim) => Promise<T>): Promise<T> {
    if (!claim.mirrors) return this.bounded(() => this.send(() => write(claim)));
    const { mirrors, ...own } = claim;
    return this.bounded(async () => (await Promise.all([write(own), ...mirrors.map(write)]))[0]);
  }

  bounded<T>(operation: () => Promise<T>): Promise<T> {
    const { timeouts } = this;
    return new Promise<T>((resolve, reject) => {
      const pending = Promise.resolve(operation());
      const timer = timeouts.start(now(), () => {
        reject(new Error(`the store did not answer within ${timeouts.durationMs} ms`));
      });
      pending.then(
        (value) => {
          timeouts.stop(timer);
          resolve(value);
        },
        (error: unknown) => {
          timeouts.stop(timer);
          reject(error);
        },
      );
    });
  }

  /** A store may throw where it should reject. */
  private send<T>(command: () => Promise<T>): Promise<T> {
    const { aroundStore } = this.services;
    try {
      return Promise.resolve(aroundStore ? (aroundStore(command) as Promise<T>) : command());
    } catch (error) {
      return Promise.reject(error);
    }
  }
}

/** A result is stored without the caller's own key. */
function withoutDetails(claim: IdempotencyClaim): IdempotencyClaim {
  return claim.label ? { ...claim, label: readLabel(claim.label).head } : claim;
}
