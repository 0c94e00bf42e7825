import { isObservable } from 'rxjs';
import {
  attemptsAround,
  type Call,
  currentCall,
  ResilienceConfigError,
  type StepRunner,
  type WatchedCall,
  watchWrites,
  type Writes,
} from '../../../contract/index.js';
import { ignore } from '../../../util/objects.js';
import { IdempotencyError } from '../idempotency.error.js';
import type { IdempotentSettings } from '../idempotency.options.js';
import type { RecordSerializer } from '../record-serializer.js';
import type { StepTime } from '../record.js';
import type { Finished, Journal } from './journal.js';

const MAX_STEPS = 1000;
const MAX_NAME_LENGTH = 200;

interface Step {
  /** The attempts that took it last. */
  attempts?: Map<object, Call>;
  finished?: Finished;
  /** Set while its result stands or falls with a transaction that it has written in. */
  awaits?: Writes;
  /** The names under which its nested calls have taken downstream keys. */
  keys?: Set<string>;
  /** Whether it failed in a way that leaves its outcome unknown. */
  isUnknown?: boolean;
  /** Settles, and never rejects, when its latest taking does. */
  running?: Promise<void>;
}

/** What a call with a key knows of its claim. */
export interface StepOwner {
  readonly effects: WatchedCall;
  /** Whether an earlier run ended unseen, perhaps within a step. */
  readonly isRecovered: boolean;
  isOver(): boolean;
}

/** The steps of one idempotent call, through all its attempts. */
export class Steps implements StepRunner {
  private readonly byName = new Map<string, Step>();

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly records: RecordSerializer,
    private readonly journal: Journal,
    private readonly owner?: StepOwner,
  ) {
    for (const finished of journal.found) {
      this.byName.set(finished.time[0], { finished });
      owner?.effects.reserveKeys(finished.keys ?? []);
    }
  }

  /** Whether some step may have had an effect that the next run would not know of. */
  get inDoubt(): boolean {
    return [...this.byName.values()].some(
      (it) => (it.isUnknown ?? it.running ?? it.awaits) !== undefined,
    );
  }

  get times(): StepTime[] | undefined {
    if (this.byName.size === 0) return undefined;
    return [...this.byName.values()].flatMap(({ finished }) => (finished ? [finished.time] : []));
  }

  /** Resolves when those that are running have ended, as beside one that failed in `Promise.all`. */
  async ended(): Promise<void> {
    for (const { running } of [...this.byName.values()]) await running;
  }

  run(name: string, fn: (key: string) => unknown, call: Call): Promise<unknown> {
    const step = this.byName.get(name) ?? {};
    const attempts = attemptsAround(call);
    const problem = this.problemWith(name, fn, step, attempts);
    if (problem)
      throw new ResilienceConfigError(`step(${JSON.stringify(name)}) in ${call.label}`, problem);
    this.byName.set(name, step);
    step.attempts = attempts;

    const take = (): Promise<unknown> => this.take(name, fn, step, call);
    const result = step.running ? step.running.then(take) : take();
    const end = (): void => {
      if (step.running === running) step.running = undefined;
    };
    const running: Promise<void> = (step.running = result.then(end, end));
    return result;
  }

  private problemWith(
    name: unknown,
    fn: unknown,
    step: Step,
    attempts: Map<object, Call>,
  ): string | undefined {
    if (
      typeof name !== 'string' ||
      name === '' ||
      name.length > MAX_NAME_LENGTH ||
      typeof fn !== 'function'
    ) {
      return `it takes a name of 1 to ${MAX_NAME_LENGTH} characters and a function, as in step('charge', (key) => …).`;
    }
    if (!this.settings.store.checkpoint) {
      return 'the idempotency store cannot keep steps, as it has no `checkpoint` method.';
    }
    if (this.owner?.isOver())
      return 'its call has ended. Await each step before the method returns.';
    // Only another attempt of some call around it makes this the same step.
    const isRepeat = [...(step.attempts ?? [])].some(
      ([it, earlier]) => (attempts.get(it) ?? earlier) !== earlier,
    );
    if (step.attempts && !isRepeat) {
      return 'this run has already used that name. Give each step its own, as in step(`ship:${item.id}`, …).';
    }
    const isFull = this.byName.size >= MAX_STEPS && !this.byName.has(name);
    return isFull ? `a call can have at most ${MAX_STEPS} steps.` : undefined;
  }

  private async take(
    name: string,
    fn: (key: string) => unknown,
    step: Step,
    call: Call,
  ): Promise<unknown> {
    const { journal, owner, settings } = this;
    if (step.finished) {
      await journal.flush(call);
      return step.finished.replay();
    }
    await journal.check();
    if (owner && (step.isUnknown ?? owner.isRecovered)) {
      if (settings.onUnknown === 'refuse')
        throw new IdempotencyError('OUTCOME_UNKNOWN', settings.name);
      owner.effects.markRecovered();
    }

    const key = owner ? owner.effects.keyFor(name) : currentCall().idempotencyKey(name);
    const keys = (step.keys ??= new Set());
    const seen: { writes?: Writes } = {};
    const work = async (): Promise<unknown> =>
      await (owner ? owner.effects.notingKeys(keys, () => fn(key)) : fn(key));
    let value: unknown;
    try {
      value = await watchWrites(work, (writes) => (seen.writes = writes));
    } catch (error) {
      if (call.cancellation ?? this.records.isUnknown(error)) step.isUnknown = true;
      throw error;
    }
    if (isObservable(value)) {
      const problem =
        'its function returned an Observable, which has not run. Return firstValueFrom(…).';
      throw new ResilienceConfigError(`step(${JSON.stringify(name)}) in ${call.label}`, problem);
    }
    const finished = (step.finished = journal.describe(name, value, [...keys]));
    step.isUnknown = undefined;
    if (seen.writes) {
      await this.bind(step, seen.writes, call);
    } else {
      finished.keep?.();
      await journal.flush(call);
    }
    return value;
  }

  /** If its result outlived a rollback of its writes, the next run would skip them. */
  private bind(step: Step, transaction: Writes, call: Call): Promise<void> | undefined {
    step.awaits = transaction;
    return transaction.onEnd(async (fate) => {
      step.awaits = undefined;
      const { transactional } = this.settings;
      if (fate === 'committed') {
        step.finished?.keep?.();
        // A transactional method has committed its own record by now.
        if (!transactional) await this.journal.flush(call).catch(ignore);
        return;
      }
      step.finished = undefined;
      if (fate === 'unknown' && !transactional) step.isUnknown = true;
    });
  }
}
