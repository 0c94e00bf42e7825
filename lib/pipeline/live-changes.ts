import { randomUUID } from 'node:crypto';
import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import { backgroundTimer, now } from '../core/clock.js';
import type { PolicyEvent } from '../core/contract.js';
import { ChangeSync } from '../fleet/change-sync.js';
import type { SharedChange } from '../fleet/distributed-state.js';
import { type EventLine, eventLines } from '../support/logging/event-lines.js';
import { quote } from '../support/logging/log.js';
import { merge } from '../support/merge.js';
import { type Duration, duration, flag, options, parse, parsed } from '../support/options.js';
import { isObject, isPlainObject } from '../util/objects.js';
import { checkName } from './names.js';
import { EVERYTHING, type Override } from './overrides.js';
import type { Runtime } from './runtime.js';
import type { Preset } from './stages.js';

export interface UpdateOptions {
  /** How long the change lasts. Default: a day with `distributedState`, and else until a restart. */
  ttl?: Duration;
  /** Keeps it to this instance, despite `distributedState`. Default: false. */
  local?: boolean;
}

/** One update that is in force. */
export interface LiveChange {
  readonly target: string;
  readonly changes: Override & Preset;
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

interface Entry extends LiveChange {
  readonly id: string;
  /** The wall clock, by which all instances put the changes in one order. */
  readonly madeAt: number;
  readonly endsAt: number;
  readonly isShared: boolean;
  timer?: NodeJS.Timeout;
}

const MAX_CHANGES = 1000;
/** A change that is about to end is neither taken up nor put back. */
const LAST_MOMENT_MS = 1000;
/** A change that outlives every deploy must not be forgotten for good. */
const FLEET_TTL_MS = 86_400_000;
const schema = options({ ttl: v.optional(duration), local: v.optional(flag, false) });
const changesSchema = parsed('an object with a change for each stage', (input) =>
  isPlainObject(input) ? merge(input) : undefined,
);

const line: EventLine<ChangeEvent> = (event, log) => {
  const subject = `The configuration of ${quote(event.policy)}`;
  if (event.type === 'configuration-changed')
    log.stateChange(subject, 'warn', `was changed to ${event.stages}`);
  else log.stateChange(subject, 'log', `has lost a change (${event.reason})`);
};
eventLines.set('configuration-changed', line).set('configuration-restored', line);

function hasCode(value: unknown): boolean {
  return (
    typeof value === 'function' ||
    (isObject(value) &&
      Object.entries(value).some(([key, it]) => key === 'policies' || hasCode(it)))
  );
}

export function describeChanges(changes: object): string {
  return JSON.stringify(changes, (key, value: unknown) =>
    typeof value === 'function' || key === 'policies' ? 'code' : value,
  );
}

function isSwitch(value: unknown): boolean {
  return v.is(flag, value);
}

/** Whether `later` sets every field that `earlier` does. A stage that is turned off or on is more than a field. */
function covers(later: unknown, earlier: unknown): boolean {
  if (later === earlier) return true;
  if (!isPlainObject(earlier))
    return later !== undefined && !isPlainObject(later) && !isSwitch(later) && !isSwitch(earlier);
  return (
    isPlainObject(later) && Object.entries(earlier).every(([key, it]) => covers(later[key], it))
  );
}

/** The changes that were made while the application runs, here or on another instance. */
export class LiveChanges {
  /** Oldest first. */
  private entries: readonly Entry[] = [];
  private sync: ChangeSync | undefined;

  constructor(private readonly runtime: Runtime) {}

  list(): LiveChange[] {
    return this.entries.map(({ target, changes, endsAt }) => ({
      target,
      changes: merge(changes),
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

  update(target: string, given: object, updateOptions: UpdateOptions = {}): void {
    const { runtime } = this;
    const where = `update of ${target}`;
    checkName('update', target, [EVERYTHING, ...runtime.names]);
    const { ttl, local } = parse(schema, updateOptions, where);
    const changes = parse(changesSchema, given, where);
    const isForFleet = runtime.configuration.distributedState !== undefined && !local;
    const isShared = isForFleet && !hasCode(changes);
    const endsAt = now() + (ttl ?? (isShared ? FLEET_TTL_MS : Infinity));
    const madeAt = Math.max(Date.now(), (this.entries.at(-1)?.madeAt ?? 0) + 1);
    const entry = { id: randomUUID(), target, changes, madeAt, endsAt, isShared };
    // So that a loop which keeps setting one number leaves one entry.
    const outdated = this.entries.filter(
      (it) =>
        it.target === target &&
        it.isShared === isShared &&
        it.endsAt <= endsAt &&
        covers(changes, it.changes),
    );
    if (this.entries.length - outdated.length >= MAX_CHANGES) {
      throw new ResilienceConfigError(where, `${MAX_CHANGES} changes are in force. Undo some.`);
    }
    this.replace(outdated, entry);
    this.announce(entry, 'local');
    if (isShared) void this.join();
    for (const it of outdated) this.publish(it, '');
    this.publish(entry);
    if (isForFleet && !isShared) {
      runtime.services.log.warnOnce(
        `The ${where} has a function in it, so it reaches no other instance.`,
      );
    }
  }

  undo(target: string): void {
    checkName('undo', target, [EVERYTHING, ...this.runtime.names]);
    const undone = this.entries.filter((it) => it.target === target);
    this.remove(undone, 'undone');
    for (const entry of undone) this.publish(entry, '');
  }

  /** Forgets them all, and tells nobody. */
  clear(): void {
    for (const { timer } of this.entries) clearTimeout(timer);
    this.entries = [];
  }

  private replace(old: readonly Entry[], added?: Entry): void {
    const entries = [...this.entries.filter((it) => !old.includes(it)), ...(added ? [added] : [])];
    entries.sort((a, b) => a.madeAt - b.madeAt || (a.id < b.id ? -1 : 1));
    this.runtime.applyChanges(entries);
    this.entries = entries;
    for (const { timer } of old) clearTimeout(timer);
    if (!added || added.endsAt === Infinity) return;
    added.timer = backgroundTimer(added.endsAt - now(), () => {
      this.guard(() => {
        this.remove([added], 'expired');
      });
    });
  }

  private remove(entries: readonly Entry[], reason: 'undone' | 'expired'): void {
    if (entries.length === 0) return;
    this.replace(entries);
    for (const policy of new Set(entries.map(({ target }) => target))) {
      this.emit({ type: 'configuration-restored', policy, reason });
    }
  }

  /** No text marks a change as undone, since one that is only missing may have been lost by the store. */
  private publish(entry: Entry, text?: string): void {
    const { id, target, changes, madeAt, endsAt, isShared } = entry;
    if (isShared)
      this.sync?.publish(id, text ?? JSON.stringify({ target, changes, madeAt }), endsAt);
  }

  private readonly adopt = (shared: ReadonlyMap<string, SharedChange>): void => {
    const known = new Set(this.entries.map(({ id }) => id));
    for (const { id, text, ttlMs } of shared.values()) {
      if (text === '' || known.has(id) || ttlMs < LAST_MOMENT_MS) continue;
      this.guard(() => {
        const entry = { ...(JSON.parse(text) as Entry), id, endsAt: now() + ttlMs, isShared: true };
        // Another service or release may share the prefix, and have other methods.
        if (entry.target !== EVERYTHING && !this.runtime.names.includes(entry.target)) return;
        this.replace([], entry);
        this.announce(entry, 'fleet');
      });
    }
    this.guard(() => {
      this.remove(
        this.entries.filter(({ id }) => shared.get(id)?.text === ''),
        'undone',
      );
    });
    for (const entry of this.entries) {
      if (!shared.has(entry.id) && entry.endsAt - now() > LAST_MOMENT_MS) this.publish(entry);
    }
  };

  private guard(change: () => void): void {
    try {
      change();
    } catch (error) {
      this.runtime.services.log.fault('A live change could not be applied here', error);
    }
  }

  private announce({ target, changes }: Entry, source: 'local' | 'fleet'): void {
    this.emit({
      type: 'configuration-changed',
      policy: target,
      stages: describeChanges(changes),
      source,
    });
  }

  private emit(event: ChangeEvent): void {
    this.runtime.services.emit(event);
  }
}
