import { LRUCache } from 'lru-cache';
import { from } from 'rxjs';
import {
  ANSWERED_BY,
  audienceOf,
  type AudienceRules,
  backgroundTimer,
  type Call,
  type Copy,
  copyOf,
  DEGRADED,
  messageOf,
  now,
  requestOf,
} from '../../contract/index.js';
import { scopeOf } from '../../identity/credentials.js';
import { canonical } from '../../support/values/fingerprint.js';
import { guarded, isObject } from '../../util/objects.js';
import type { StaleSettings } from './fallback.options.js';

interface Entry {
  /** One result, or all that an Observable emitted. */
  readonly values: readonly unknown[];
  readonly isStream: boolean;
  readonly bytes: number;
  readonly storedAt: number;
  /** Whose it may be: the scope of the request that it was made for, and the call's plain arguments. */
  readonly users: readonly unknown[];
}

/** An expired result is let go within this share of `stale`, so that one sweep finds many. */
const SWEEP_SHARE = 0.25;
const MAX_SWEEP_MS = 60_000;
const MAX_ID_LENGTH = 255;

const asText = (scope: unknown): unknown => (isObject(scope) ? canonical(scope) : scope);

/** The last good result of one method for each key. */
export class StaleCache {
  private readonly entries: LRUCache<string, Entry>;
  /** The calls that are under way, oldest first. One that leaves this may store nothing. */
  private readonly reads = new Map<string, Set<StaleRead>>();
  private sweep: NodeJS.Timeout | undefined;

  constructor(
    readonly settings: StaleSettings,
    private readonly rules: AudienceRules,
  ) {
    this.entries = new LRUCache({ maxSize: settings.maxBytes, sizeCalculation: (it) => it.bytes });
  }

  /** Called before the method runs, which may change its arguments. Nothing means no caching. */
  begin(call: Call): StaleRead | undefined {
    const key = this.keyFor(call);
    if (key === undefined) return undefined;
    const read = new StaleRead(this, key, call, this.usersOf(call));
    this.reads.set(key, (this.reads.get(key) ?? new Set<StaleRead>()).add(read));
    return read;
  }

  end(read: StaleRead): void {
    const reads = this.reads.get(read.key);
    if (reads?.delete(read) && reads.size === 0) this.reads.delete(read.key);
  }

  /** Without `entry`, the result could not be kept, and an older one is no longer the last. */
  store(read: StaleRead, entry: Omit<Entry, 'storedAt' | 'users'> | undefined): void {
    const { entries, settings } = this;
    const reads = this.reads.get(read.key);
    if (!reads?.has(read)) return;
    // Calls that began earlier have older news.
    for (const earlier of reads) {
      if (earlier === read) break;
      reads.delete(earlier);
    }
    entries.set(read.key, entry && { ...entry, storedAt: now(), users: read.users });
    while (entries.size > settings.maxEntries) entries.pop();
    this.sweepLater();
  }

  /** A call that is still under way may have read before the refusal, so its result is out too. */
  erase(key: string): void {
    this.entries.delete(key);
    this.reads.delete(key);
  }

  /** Says how many it has dropped. */
  eraseUser(scope: unknown): number {
    const user = asText(scope);
    const stored = [...this.entries].filter(([, { users }]) => users.includes(user));
    for (const [key] of stored) this.entries.delete(key);
    for (const [key, reads] of this.reads) {
      if ([...reads].some(({ users }) => users.includes(user))) this.reads.delete(key);
    }
    return stored.length;
  }

  /** The function that makes a caller's own copy. */
  recall(key: string): (() => unknown) | undefined {
    const entry = this.entries.get(key);
    if (!entry || this.hasExpired(entry)) return undefined;
    return () => {
      const values = copyOf(entry.values).value as unknown[];
      return entry.isStream ? from(values) : values[0];
    };
  }

  private usersOf(call: Call): unknown[] {
    const inbound = this.rules.isPublic ? undefined : requestOf(call);
    const scope = inbound && guarded(() => asText(scopeOf(inbound, this.rules.scope)));
    const ids = call.args.filter(
      (it) => typeof it === 'number' || (typeof it === 'string' && it.length <= MAX_ID_LENGTH),
    );
    return [scope, ...ids.map(String)];
  }

  private keyFor(call: Call): string | undefined {
    try {
      return audienceOf(call, this.rules);
    } catch (error) {
      call.services.log.fault(`The stale key of ${call.label} failed, so nothing is kept`, error);
      return undefined;
    }
  }

  private hasExpired({ storedAt }: Entry): boolean {
    const age = now() - storedAt;
    // It is negative once a test has swapped the clock, and the sweeps would never end.
    return age > this.settings.stale || age < 0;
  }

  private sweepLater(): void {
    if (this.sweep || this.entries.size === 0) return;
    this.sweep = backgroundTimer(Math.min(MAX_SWEEP_MS, this.settings.stale * SWEEP_SHARE), () => {
      this.sweep = undefined;
      for (const [key, entry] of [...this.entries])
        if (this.hasExpired(entry)) this.entries.delete(key);
      this.sweepLater();
    });
  }
}

/** One call's dealings with the cache. */
export class StaleRead {
  private copies: Copy[] | undefined = [];
  private bytes = 0;

  constructor(
    readonly cache: StaleCache,
    readonly key: string,
    private readonly call: Call,
    readonly users: readonly unknown[],
  ) {}

  /** A replay, or a result built on a fallback, would make old data look fresh. */
  private get isFresh(): boolean {
    return !this.call.reported(DEGRADED) && !this.call.reported(ANSWERED_BY);
  }

  /** Copies a result, or an Observable's value, before its caller can change it. */
  add(value: unknown): void {
    if (!this.copies || !this.isFresh) return;
    try {
      const copy = copyOf(value, this.cache.settings.maxBytes - this.bytes);
      this.copies.push(copy);
      this.bytes += copy.bytes;
    } catch (error) {
      const { services, label } = this.call;
      services.log.warnOnce(
        `A result of ${label} is not kept as stale, as ${messageOf(error)}.`,
        `${label} not stale`,
      );
      this.copies = undefined;
    }
  }

  complete(isStream: boolean): void {
    if (!this.isFresh) return;
    const values = this.copies?.map(({ value }) => value);
    this.cache.store(this, values && { values, isStream, bytes: Math.max(1, this.bytes) });
  }
}
