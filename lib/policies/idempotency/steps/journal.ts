import { type Call, copyOf, now, sleep } from '../../../contract/index.js';
import { guarded } from '../../../util/objects.js';
import type { HeldClaim } from '../held-claim.js';
import { IdempotencyError } from '../idempotency.error.js';
import { readLabel } from '../label.js';
import { type Provenance, withoutFingerprint } from '../provenance.js';
import type { RecordSerializer } from '../record-serializer.js';
import type { Result, StepTime } from '../record.js';
import { readLine, writeLine } from './line.js';

const FIRST_RETRY_MS = 50;
const LONGEST_RETRY_MS = 1000;

/** A step that has finished. */
export interface Finished {
  readonly time: StepTime;
  /** The names under which its nested calls took downstream keys, in an earlier run. */
  readonly keys?: readonly string[];
  /** Gives a copy of its result. */
  readonly replay: () => unknown;
  /** Hands it to the store, with the next `flush`. */
  readonly keep?: () => void;
}

/** Where a call's finished steps are kept. */
export interface Journal {
  /** Those of earlier runs. */
  readonly found: readonly Finished[];
  /** Rejects if no step may begin. */
  check(): Promise<void>;
  describe(name: string, value: unknown, keys: readonly string[]): Finished;
  /** Resolves once the store has all that was kept. */
  flush(call: Call): Promise<void>;
}

/** For a call without a key, whose steps only its own retries can meet. */
export const IN_MEMORY: Journal = {
  found: [],
  check: () => Promise.resolve(),
  describe(name, value) {
    const copy = (it: unknown): unknown => (guarded(() => copyOf(it)) ?? { value: it }).value;
    const kept = copy(value);
    return { time: [name, Date.now()], replay: () => copy(kept) };
  },
  flush: () => Promise.resolve(),
};

/** Keeps steps with their claim. Its constructor throws if those of an earlier run cannot be read. */
export class StoredJournal implements Journal {
  readonly found: readonly Finished[];

  constructor(
    private readonly held: HeldClaim,
    private readonly records: RecordSerializer,
    private readonly name: string,
    private readonly caller: Provenance,
  ) {
    this.found = held.steps.map(readLine).map(({ time, notes, record }) => ({
      time,
      keys: notes.keys,
      replay: () => this.read(record),
    }));
  }

  async check(): Promise<void> {
    const isOwner = await this.held.confirm().catch((error: unknown) => {
      throw new IdempotencyError('STORE_UNAVAILABLE', this.name, error, this.held.steps.length > 0);
    });
    if (!isOwner) throw new IdempotencyError('KEY_IN_USE', this.name);
  }

  describe(name: string, value: unknown, keys: readonly string[]): Finished {
    const { steps, claim } = this.held;
    const { subject } = readLabel(claim.label);
    const notes = {
      keys: keys.length > 0 ? keys : undefined,
      caller: withoutFingerprint(this.caller),
      subject,
    };
    const time: StepTime = [name, Date.now()];
    const usedBytes = steps.reduce((sum, line) => sum + line.length, 0);
    const record = this.records.writeStep(name, value, usedBytes);
    return {
      time,
      // This call still has a result that could not be stored.
      replay: () => (guarded(() => ({ value: this.read(record) })) ?? { value }).value,
      keep: () => void steps.push(writeLine(time, notes, record)),
    };
  }

  /** It tries for as long as the claim could outlast an outage of the store. */
  async flush(call: Call): Promise<void> {
    const { held, name } = this;
    const giveUpAt = now() + held.claim.leaseMs;
    for (
      let waitMs = FIRST_RETRY_MS;
      !held.isSettled;
      waitMs = Math.min(LONGEST_RETRY_MS, waitMs * 2)
    ) {
      try {
        if (await held.checkpoint()) return;
      } catch (error) {
        if (now() + waitMs < giveUpAt && (await sleep(call, waitMs))) continue;
        throw new IdempotencyError('STORE_UNAVAILABLE', name, error, true);
      }
      throw new IdempotencyError('KEY_IN_USE', name, undefined, true);
    }
  }

  private read(record: string): unknown {
    try {
      return (this.records.read(record) as Result).content;
    } catch (error) {
      throw new IdempotencyError('RECORD_UNREADABLE', this.name, error);
    }
  }
}
