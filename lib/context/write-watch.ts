import { AsyncLocalStorage } from 'node:async_hooks';
import { randomBytes } from 'node:crypto';
import { isTransactionConflict } from '../classify/classify.js';
import { countWrites, firstRow, type RunSql } from '../support/sql.js';
import { withinMs } from '../support/time/repeater.js';
import { processWide } from '../util/process-wide.js';
import {
  type Fate,
  type Listener,
  openTransactions,
  PROBE_MS,
  type Transaction,
} from './transaction.js';

/** What some code has written in the transactions around it. */
export type Writes = Pick<Transaction, 'fate' | 'root' | 'onEnd'>;

const ABORTED = Symbol('aborted');
/** A setting of the transaction's own, which `ROLLBACK TO SAVEPOINT` takes back as it does a row. */
const MARKS = `coalesce(current_setting('ballast.marks', true), '')`;

const running = processWide('write-watches', () => new AsyncLocalStorage<readonly Watch[]>());
/** For each transaction that has marks: those that it still had at its end. */
const lastMarks = new WeakMap<Transaction, { text?: string }>();

function ask<T>(question: PromiseLike<T>): Promise<T | undefined> {
  return withinMs(PROBE_MS, question);
}

/** Finds out whether one piece of code writes in one transaction. */
class Watch {
  isCertain = false;
  /** The count of writes before its first statement. */
  before: Promise<string | typeof ABORTED | undefined> | undefined;
  private readonly unflushed: string | undefined;
  private verdict: Promise<boolean> | undefined;
  private mark: string | undefined;

  constructor(readonly transaction: Transaction) {
    const { unflushed, reportsStatements } = transaction.access;
    this.unflushed = unflushed?.();
    if (!reportsStatements) this.before = this.count();
    transaction.root.lastQuestions.add(this.hasWritten);
  }

  get fate(): Fate | undefined {
    const { fate, root } = this.transaction;
    const isUndone = this.mark && lastMarks.get(root)?.text?.includes(this.mark) === false;
    return fate && isUndone ? 'rolled-back' : fate;
  }

  /** It is settled when the code or the transaction ends, whichever comes first. */
  readonly hasWritten = (): Promise<boolean> => (this.verdict ??= this.judge());

  async count(): Promise<string | typeof ABORTED | undefined> {
    const { query } = this.transaction.access;
    if (!query || !this.transaction.root.isOpen) return undefined;
    return ask(countWrites(query)).catch((error: unknown) =>
      isTransactionConflict(error) ? ABORTED : undefined,
    );
  }

  /** The user's own code may yet roll back to a savepoint that we do not know of. */
  async leaveMark(): Promise<void> {
    const { root, access } = this.transaction;
    const { query } = access;
    if (!query || !root.isOpen) return;
    const mark = randomBytes(6).toString('hex');
    const statement = `SELECT length(set_config('ballast.marks', ${MARKS} || ' ${mark}', true))::text AS size`;
    if (!(await ask(query(statement, [])).catch(() => undefined))) return;
    this.mark = mark;
    if (lastMarks.has(root)) return;
    const marks: { text?: string } = {};
    lastMarks.set(root, marks);
    root.lastQuestions.add(async () => {
      const answer = await ask(query(`SELECT ${MARKS} AS marks`, [])).catch(() => undefined);
      marks.text = firstRow(answer)?.marks as string | undefined;
    });
  }

  private async judge(): Promise<boolean> {
    const { root, access } = this.transaction;
    try {
      if (this.isCertain || this.unflushed !== access.unflushed?.()) return true;
      if (!this.before) return false;
      const before = await this.before;
      // Nothing can be written in a transaction that has failed.
      return before !== ABORTED && (before === undefined || before !== (await this.count()));
    } finally {
      root.lastQuestions.delete(this.hasWritten);
    }
  }
}

/** Is called before a statement goes to the connection of `query`, from the code that sends it. */
export function noteStatement(query: RunSql, isWrite: boolean): void {
  for (const watch of running.getStore() ?? []) {
    if (watch.transaction.access.query !== query) continue;
    if (isWrite) watch.isCertain = true;
    else watch.before ??= watch.count();
  }
}

/** They have committed only if every transaction has. */
function joint(watches: readonly [Watch, ...Watch[]]): Writes {
  const fateOf = (): Fate | undefined => {
    const fates = watches.map(({ fate }) => fate);
    if (fates.includes(undefined)) return undefined;
    return fates.every((it) => it === fates[0]) ? fates[0] : 'unknown';
  };
  return {
    root: watches[0].transaction.root,
    get fate() {
      return fateOf();
    },
    onEnd(listener: Listener) {
      let left = watches.length;
      const onEach: Listener = () => (--left === 0 ? listener(fateOf() ?? 'unknown') : undefined);
      const told = watches.map(async ({ transaction }) => transaction.onEnd(onEach));
      return Promise.all(told).then(() => undefined);
    },
  };
}

/** Runs `work`, and before it settles tells `onWritten` if it may have written in a transaction around it. */
export function watchWrites<T>(
  work: () => Promise<T>,
  onWritten: (writes: Writes) => void,
): Promise<T> {
  const transactions = openTransactions();
  if (transactions.length === 0) return work();
  const watches = transactions.map((it) => new Watch(it));
  const conclude = async (): Promise<void> => {
    const verdicts = await Promise.all(watches.map((it) => it.hasWritten()));
    const [first, ...others] = watches.filter((_, index) => verdicts[index]);
    if (!first) return;
    await Promise.all([first, ...others].map((it) => it.leaveMark()));
    onWritten(joint([first, ...others]));
  };
  return Promise.all(watches.map(async ({ before }) => before))
    .then(() => running.run([...(running.getStore() ?? []), ...watches], work))
    .finally(conclude);
}
