import { LRUCache } from 'lru-cache';
import { now } from '../../../contract/index.js';
import { ignore } from '../../../util/objects.js';

const MAX_KEYS = 1000;
const RECHECK_EVERY_MS = 10_000;

/** The keys that this instance has left or found with an unknown outcome, for as long as they stay so. */
export class UnknownKeys {
  /** Asks the store, since another instance may have settled a key. */
  isStillUnknown: ((key: string) => Promise<boolean>) | undefined;
  /** When each expires. */
  private keys: LRUCache<string, number> | undefined;
  private nextCheckAt = 0;

  /** Reading it sets off a check in the background, so nothing is asked of a store unless somebody looks. */
  get count(): number {
    const { keys } = this;
    for (const [key, expiresAt] of [...(keys ?? [])]) if (expiresAt <= now()) keys?.delete(key);
    if (keys?.size && now() >= this.nextCheckAt) {
      this.nextCheckAt = Infinity;
      void this.recheck(keys)
        .catch(ignore)
        .then(() => (this.nextCheckAt = now() + RECHECK_EVERY_MS));
    }
    return keys?.size ?? 0;
  }

  /** Whether it is news. */
  add(key: string, ttlMs: number): boolean {
    this.keys ??= new LRUCache({ max: MAX_KEYS });
    if (this.keys.has(key)) return false;
    this.keys.set(key, now() + ttlMs);
    return true;
  }

  delete(key: string): void {
    this.keys?.delete(key);
  }

  private async recheck(keys: LRUCache<string, number>): Promise<void> {
    for (const key of [...keys.keys()]) {
      if ((await this.isStillUnknown?.(key)) === false) keys.delete(key);
    }
  }
}
