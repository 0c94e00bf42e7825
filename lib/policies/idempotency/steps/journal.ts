import { type Call, copyOf, now, sleep } from '../../../contract/index.js';
import { guarded } from '../../../util/objects.js';
import { isSealed } from '../encryption.js';
import type { HeldClaim } from '../held-claim.js';
import { IdempotencyError } from '../idempotency.error.js';
import type { RecordSerializer } from '../record-serializer.js';
import { NO_KEY, type Result, type StepTime } from '../record.js';

const FIRST_RETRY_MS = 50;
const LONGEST_RETRY_MS = 1000;

/** A step that has finished. */
export interface Finished {
  readonly time: StepTime;
  /** Gives a copy of its result. */
  readonly replay: () => unknown;
  /** Hands it to the store, with the next `flush`. */
  readonly keep?: () => void;
}

/** A line is `["<name>",<finishedAt>]`, a tab and a record. This is a stored format. */
export function timeIn(line: string): StepTime {
  if (isSealed(line)) throw new Error(NO_KEY);
  return JSON.parse(line.slice(0, line.indexOf('\t'))) as StepTime;
}

/** Where a call's finished steps are kept. */
export interface Journal {
  /** Those of earlier runs. */
  readonly found: readonly Finished[];
  /** Throws if no step may begin. */
  check(): void;
  describe(name: string, value: unknown): Finished;
  /** Resolves once the store has all that was kept. */
  flush(call: Call): Promise<void>;
}

/** For a call without a key, whose steps only its own retries can meet. */
export const IN_MEMORY: Journal = {
  found: [],
  check: () => undefined,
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
  ) {
    this.found = held.steps.map((line) => ({
      time: timeIn(line),
      replay: () => this.read(line.slice(line.indexOf('\t') + 1)),
    }));
  }

  check(): void {
    if (this.held.lost) throw new IdempotencyError('KEY_IN_USE', this.name);
  }

  describe(name: string, value: unknown): Finished {
    const { steps } = this.held;
    const time: StepTime = [name, Date.now()];
    const usedBytes = steps.reduce((sum, line) => sum + line.length, 0);
    const record = this.records.writeStep(name, value, usedBytes);
    return {
      time,
      // This call still has a result that could not be stored.
      replay: () => (guarded(() => ({ value: this.read(record) })) ?? { value }).value,
      keep: () => void steps.push(`${JSON.stringify(time)}\t${record}`),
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
        throw new IdempotencyError('STORE_UNAVAILABLE', name, error);
      }
      throw new IdempotencyError('KEY_IN_USE', name);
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
