import { LRUCache } from 'lru-cache';
import type { Invocation } from '../core/call.js';
import { credentialsOf, scopeOf, type ScopeFunction } from '../core/caller.js';
import { now } from '../core/clock.js';
import { mapKey } from '../core/fingerprint.js';
import { isObject } from '../core/types.js';
import type { StaleSettings } from './fallback.options.js';

interface Entry {
  readonly value: unknown;
  readonly storedAt: number;
}

/** A stream, a file or a fetch response, which its first reader uses up. */
function isReadOnce(value: unknown): boolean {
  return (
    isObject(value) &&
    (Symbol.asyncIterator in value || 'getStream' in value || 'bodyUsed' in value)
  );
}

/** The last good result of one method for each key. */
export class StaleCache {
  private readonly entries: LRUCache<string, Entry>;

  constructor(
    private readonly settings: StaleSettings,
    private readonly scope?: ScopeFunction,
  ) {
    this.entries = new LRUCache({ maxSize: settings.maxEntries, sizeCalculation: () => 1 });
  }

  /** Taken before the method runs, which may change its arguments. No key means no caching. */
  keyFor({ site, target, args, route }: Invocation): string | undefined {
    const { key } = this.settings;
    const value = site.host.ask(`The stale key of ${site.label}`, () => {
      if (key) return key.apply(target, args as []);
      if (!route) return undefined;
      const scope = scopeOf(route, this.scope);
      const caller = scope === undefined ? { credentials: credentialsOf(route) } : { scope };
      return [route.header('host'), route.target, route.payload(), caller];
    });
    return value === undefined || value === null ? undefined : mapKey(value);
  }

  remember(key: string, value: unknown): void {
    if (!isReadOnce(value)) this.entries.set(key, { value, storedAt: now() });
  }

  forget(key: string): void {
    this.entries.delete(key);
  }

  recall(key: string): Entry | undefined {
    const entry = this.entries.get(key);
    return entry && now() - entry.storedAt <= this.settings.stale ? entry : undefined;
  }
}
