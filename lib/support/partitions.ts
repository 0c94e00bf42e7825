import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import type { PolicyEvent, Services } from '../core/index.js';
import type { UserValue } from '../util/objects.js';
import {
  callback,
  either,
  name,
  type Numeric,
  parse,
  parsed,
  refusePromise,
  type Schema,
  wholeNumber,
} from './options.js';
import { mapKey } from './values/fingerprint.js';

export interface SharingOptions {
  /** Methods that give one name share one state. Default: `Class.method`. */
  name?: string;
  /** Keeps a separate state for each value, or with `'tenant'` for each tenant. Default: one state. */
  partitionBy?: 'tenant' | ((...args: UserValue[]) => string | number | undefined);
  /** How many partitions are kept. Only idle ones are dropped. Default: 10,000. */
  maxPartitions?: Numeric;
}

type PartitionBy = 'tenant' | ((...args: unknown[]) => unknown);

export const sharingEntries = {
  name: v.optional(name),
  partitionBy: v.optional(
    parsed(`a function, or 'tenant'`, (input) =>
      input === 'tenant' || typeof input === 'function' ? (input as PartitionBy) : undefined,
    ),
  ),
  maxPartitions: v.optional(wholeNumber(1, 10_000_000), 10_000),
};

/** A limit, or a function that gives each partition its own. It is asked at each call. */
export type PartitionLimit = (partition: string) => Numeric;

export function partitionLimit<T>(schema: Schema<T>): Schema<T | PartitionLimit> {
  return either((input) => typeof input === 'function', callback<PartitionLimit>(), schema);
}

/** What is wrong with a limit that goes by partitions where there are none. */
export function validateLimit(
  option: string,
  limit: unknown,
  partitionBy: unknown,
): string | undefined {
  if (typeof limit !== 'function' || partitionBy) return undefined;
  return `option "${option}" is a function of the partition, so it needs "partitionBy".`;
}

/** The limit of one state. Throws if the user's function gives none. */
export function limitOf(
  limit: number | PartitionLimit,
  { policy, partition = '' }: Identity,
): number {
  if (typeof limit === 'number') return limit;
  const value = limit(partition);
  refusePromise(value, policy, 'limit');
  if (Number.isInteger(value) && Number(value) >= 1) return Number(value);
  return parse(wholeNumber(1), value, `The limit that ${policy} was given for a partition`);
}

export interface SharingSettings {
  readonly partitionBy?: PartitionBy;
  readonly maxPartitions: number;
  readonly distributed?: boolean;
  readonly observe?: boolean;
}

/** Which state this is, and where it reports. */
export interface Identity {
  readonly services: Services;
  readonly policy: string;
  readonly partition?: string;
  readonly observed?: boolean;
}

/** A breaker, bulkhead, limit or budget. */
export interface State<Settings> {
  readonly identity: Identity;
  /** Whether dropping it would lose nothing that matters. */
  readonly idle: boolean;
  configure(settings: Settings): void;
  dispose?(): void;
}

/** The part of an event that says whose it is. */
export function named({ policy, partition, observed }: Identity): Omit<PolicyEvent, 'type'> {
  const whose = partition === undefined ? { policy } : { policy, partition };
  return observed ? { ...whose, observed } : whose;
}

/** How many partitions a new key may cost to scan, on average. A full scan for each would stall the process. */
const SCANS_PER_KEY = 100;

/** The state behind one name: a single instance, or one for each partition. */
export class Partitions<Settings extends SharingSettings, T extends State<Settings>> {
  readonly single: T | undefined;
  isDisposed = false;
  private overflowState: T | undefined;
  private readonly byKey = new LRUCache<string, T>({
    // The bound is kept by `makeRoom`, which knows what is idle.
    maxSize: Number.MAX_SAFE_INTEGER,
    sizeCalculation: () => 1,
    dispose: (state) => state.dispose?.(),
  });
  /** Busy partitions that were scanned, less `SCANS_PER_KEY` for each new key since. */
  private scanDebt = 0;

  constructor(
    private readonly createState: (settings: Settings, identity: Identity) => T,
    public settings: Settings,
    readonly identity: Identity,
  ) {
    if (!settings.partitionBy) this.single = createState(settings, identity);
  }

  /** One state for all the partitions that find no room. */
  get overflow(): T {
    return (this.overflowState ??= this.create());
  }

  /** Nothing for a new partition while all are busy: to forget one would lift its limit. */
  get(partition: unknown): T | undefined {
    const key = mapKey(partition ?? '');
    const known = this.single ?? this.byKey.get(key);
    if (known || !this.makeRoom()) return known;
    const state = this.create(key);
    this.byKey.set(key, state);
    return state;
  }

  /** A state that is not kept here. */
  create(partition?: string): T {
    return this.createState(this.settings, { ...this.identity, partition });
  }

  /** Looks without creating a partition or keeping one alive. */
  peek(partition: unknown): T | undefined {
    return this.single ?? this.byKey.peek(mapKey(partition ?? ''));
  }

  all(): T[] {
    return this.single ? [this.single] : [...this.byKey.values()];
  }

  configure(settings: Settings): void {
    this.settings = settings;
    for (const state of [...this.all(), this.overflowState]) state?.configure(settings);
  }

  dispose(): void {
    this.isDisposed = true;
    this.single?.dispose?.();
    this.byKey.clear();
  }

  private makeRoom(): boolean {
    const { maxPartitions } = this.settings;
    while (this.byKey.size >= maxPartitions) {
      if (this.dropIdle()) continue;
      this.identity.services.log.warnOnce(
        `${this.identity.policy} has ${maxPartitions} busy partitions, and no room for another. ` +
          'Raise `maxPartitions`.',
      );
      return false;
    }
    return true;
  }

  private dropIdle(): boolean {
    const { byKey } = this;
    this.scanDebt = Math.max(0, this.scanDebt - SCANS_PER_KEY);
    if (this.scanDebt > byKey.size) return false;
    for (let left = byKey.size; left > 0; left--) {
      const [oldest = ''] = byKey.rkeys();
      // `get` sends a busy one to the back, so that the next search does not pass it again.
      if (byKey.get(oldest)?.idle) return byKey.delete(oldest);
      this.scanDebt++;
    }
    return false;
  }
}
