import * as v from 'valibot';
import { backgroundTimer, now } from '../core/clock.js';
import type { PolicyEvent } from '../core/contract.js';
import { type EventLine, eventLines } from '../support/logging/event-lines.js';
import { quote } from '../support/logging/log.js';
import { type Duration, duration, flag, options, parse } from '../support/options.js';
import { ChangeSync } from '../fleet/change-sync.js';
import { merge } from '../support/merge.js';
import { isObject } from '../util/objects.js';
import { checkName } from './names.js';
import { EVERYTHING } from './overrides.js';
import type { Runtime } from './runtime.js';
import { asSwitch, spellOut } from './stages.js';

export interface UpdateOptions {
  /** How long the change lasts. Default: a day with `distributedState`, and else until a restart. */
  ttl?: Duration;
  /** Keeps it to this instance, despite `distributedState`. Default: false. */
  local?: boolean;
}

/** All that has been changed of one target since boot. */
export interface LiveChange {
  readonly target: string;
  /** The updates, oldest first. Those that can be are merged. */
  readonly updates: readonly Readonly<Record<string, unknown>>[];
  readonly expiresInMs?: number;
}

/** Its `policy` is the target. */
export type ChangeEvent = PolicyEvent &
  (
    | {
        readonly type: 'configuration-changed';
        readonly stages: string;
        readonly source: 'local' | 'fleet';
      }
    | { readonly type: 'configuration-restored'; readonly reason: 'undone' | 'expired' }
  );

type Updates = LiveChange['updates'];

interface Entry {
  readonly updates: Updates;
  readonly endsAt: number;
  readonly isShared: boolean;
  readonly timer?: NodeJS.Timeout;
}

/** A change that outlives every deploy must not be forgotten for good. */
const FLEET_TTL_MS = 86_400_000;
const schema = options({ ttl: v.optional(duration), local: v.optional(flag, false) });

const line: EventLine<ChangeEvent> = (event, log) => {
  const subject = `The configuration of ${quote(event.policy)}`;
  if (event.type === 'configuration-changed')
    log.stateChange(subject, 'warn', `was changed to ${event.stages}`);
  else log.stateChange(subject, 'log', `is as at boot again (${event.reason})`);
};
eventLines.set('configuration-changed', line).set('configuration-restored', line);

function hasCode(value: unknown): boolean {
  return (
    typeof value === 'function' ||
    (isObject(value) &&
      Object.entries(value).some(([key, it]) => key === 'policies' || hasCode(it)))
  );
}

export function describeUpdates(updates: Updates): string {
  return JSON.stringify(merge(...updates), (key, value: unknown) =>
    typeof value === 'function' || key === 'policies' ? 'code' : value,
  );
}

/** A stage that was turned off forgets its settings, so at most two are left: what is off, and what is set. */
function compact(updates: Updates): Updates {
  const off: Record<string, false> = {};
  let set: Record<string, unknown> = {};
  for (const update of updates) {
    const keys = Object.keys(update).filter((key) => asSwitch(update[key]) === false);
    for (const key of keys) off[key] = false;
    set = Object.fromEntries(
      Object.entries(merge(set, update)).filter(([key]) => !keys.includes(key)),
    );
  }
  return [off, set].filter((it) => Object.keys(it).length > 0);
}

/** The changes that were made while the application runs, here or on another instance. */
export class LiveChanges {
  private entries = new Map<string, Entry>();
  private sync: ChangeSync | undefined;

  constructor(private readonly runtime: Runtime) {}

  list(): LiveChange[] {
    return [...this.entries].map(([target, { updates, endsAt }]) => ({
      target,
      updates,
      ...(endsAt < Infinity && { expiresInMs: Math.max(0, endsAt - now()) }),
    }));
  }

  /** Resolves once the fleet's changes apply here, or the store has been too slow. */
  join(): Promise<void> | undefined {
    const { configuration, services } = this.runtime;
    const { distributedState } = configuration;
    this.sync ??= distributedState && new ChangeSync(distributedState, services, this.adopt);
    return this.sync?.start();
  }

  update(target: string, changes: object, given: UpdateOptions = {}): void {
    const { runtime } = this;
    const where = `update of ${target}`;
    checkName('update', target, [EVERYTHING, ...runtime.names]);
    const { ttl, local } = parse(schema, given, where);
    runtime.checkUpdate(target, changes);
    const earlier = this.entries.get(target);
    const updates = compact([
      ...(earlier?.updates ?? []),
      spellOut(runtime.configuration.definitions, changes),
    ]);
    const isForFleet = runtime.configuration.distributedState !== undefined && !local;
    const isShared = isForFleet && !hasCode(updates);
    const ttlMs = ttl ?? (isShared ? FLEET_TTL_MS : Infinity);
    this.set(target, { updates, endsAt: now() + ttlMs, isShared }, 'local');
    if (isShared) {
      void this.join();
      this.sync?.publish(target, JSON.stringify(updates), ttlMs);
    } else if (isForFleet) {
      runtime.services.log.warnOnce(
        `The ${where} has a function in it, so it reaches no other instance.`,
      );
    }
  }

  undo(target: string): void {
    checkName('undo', target, [EVERYTHING, ...this.runtime.names, ...this.entries.keys()]);
    const wasLocal = this.entries.get(target)?.isShared === false;
    this.remove(target, 'undone');
    if (!wasLocal) this.sync?.publish(target, '', 0);
  }

  /** Forgets them all, and tells nobody. */
  clear(): void {
    for (const { timer } of this.entries.values()) clearTimeout(timer);
    this.entries.clear();
  }

  private set(target: string, entry: Entry, source: 'local' | 'fleet'): void {
    const earlier = this.entries.get(target);
    this.runtime.applyChanges(new Map(this.entries).set(target, entry));
    clearTimeout(earlier?.timer);
    const expire = (): void => {
      this.guard(target, () => {
        this.remove(target, 'expired');
      });
    };
    const timer =
      entry.endsAt < Infinity ? backgroundTimer(entry.endsAt - now(), expire) : undefined;
    this.entries.set(target, { ...entry, timer });
    this.emit({
      type: 'configuration-changed',
      policy: target,
      stages: describeUpdates(entry.updates),
      source,
    });
  }

  private remove(target: string, reason: 'undone' | 'expired'): void {
    const entry = this.entries.get(target);
    if (!entry) return;
    const rest = new Map([...this.entries].filter(([name]) => name !== target));
    this.runtime.applyChanges(rest);
    clearTimeout(entry.timer);
    this.entries = rest;
    this.emit({ type: 'configuration-restored', policy: target, reason });
  }

  /** An instance's local change goes before the fleet's. */
  private readonly adopt: ConstructorParameters<typeof ChangeSync>[2] = (shared, isPending) => {
    for (const [target, { isShared, endsAt }] of this.entries) {
      if (!isShared || shared.has(target) || isPending(target)) continue;
      this.guard(target, () => {
        this.remove(target, endsAt - now() < 1000 ? 'expired' : 'undone');
      });
    }
    for (const [target, { text, ttlMs }] of shared) {
      const known = this.entries.get(target);
      const isKnown =
        JSON.stringify(known?.updates) === text &&
        Math.abs((known?.endsAt ?? 0) - now() - ttlMs) < 5000;
      if (isKnown || known?.isShared === false || isPending(target)) continue;
      // Another service or release may share the prefix, and have other methods.
      if (target !== EVERYTHING && !this.runtime.names.includes(target)) continue;
      this.guard(target, () => {
        this.set(
          target,
          { updates: JSON.parse(text) as Updates, endsAt: now() + ttlMs, isShared: true },
          'fleet',
        );
      });
    }
  };

  private guard(target: string, change: () => void): void {
    try {
      change();
    } catch (error) {
      this.runtime.services.log.fault(
        `The configuration of ${quote(target)} could not be changed here`,
        error,
      );
    }
  }

  private emit(event: ChangeEvent): void {
    this.runtime.services.emit(event);
  }
}
