import { AsyncLocalStorage } from 'node:async_hooks';
import { isTransactionConflict } from '../classify/classify.js';
import type { Services } from '../core/contract.js';
import type { RunSql } from '../support/sql.js';
import { withinMs } from '../support/time/repeater.js';
import { ignore } from '../util/objects.js';
import { processWide } from '../util/process-wide.js';

/** `unknown`: the reply to COMMIT was an error, or was lost. */
export type Fate = 'committed' | 'rolled-back' | 'unknown';

/** How long we wait to ask a connection something. It may be held by a cursor that waits for us. */
export const PROBE_MS = 1000;

export type Listener = (fate: Fate) => Promise<void> | undefined;

/** What can be done with a transaction from outside the code that runs in it. */
export interface TransactionAccess {
  /** The ORM's own object for it. */
  readonly handle?: unknown;
  /** Set if it is PostgreSQL's. */
  readonly query?: RunSql;
  /** Writes what an ORM has only in memory so far. */
  readonly flush?: () => PromiseLike<unknown>;
  /** Describes that, so that a change shows. */
  readonly unflushed?: () => string;
  /** Whether `noteStatement` hears of each statement before it is sent. */
  readonly reportsStatements?: boolean;
  /** Those of its application, where no call says. */
  readonly services?: Services;
  /** Runs `fn` outside the async context in which an ORM keeps it. */
  readonly leave?: <T>(fn: () => T) => T;
}

const current = processWide('transactions', () => new AsyncLocalStorage<Transaction | undefined>());

/** A database transaction or savepoint, as the calls that run inside it see it. */
export class Transaction {
  /** The one in whose async context it began, which may be on another connection. */
  readonly outer = current.getStore();
  readonly root: Transaction;
  /** Whether work can still join it. */
  isOpen = true;
  /** Set on a savepoint if its parent went on meanwhile, so that a rollback would undo that too. */
  isInterleaved = false;
  /** Waits for the commit. What a savepoint has passes to its parent. */
  readonly callbacks: (() => void)[] = [];
  /** What must ask the connection something before it closes. */
  readonly lastQuestions = new Set<() => Promise<unknown>>();
  private ownFate: Fate | undefined;
  private doom: { readonly reason: unknown } | undefined;
  private child: Transaction | undefined;
  private readonly listeners: Listener[] = [];
  private readonly holds = new Set<Promise<void>>();
  private readonly onDoom = new Set<() => void>();
  private turn: Promise<unknown> = Promise.resolve();

  /** With a `parent`, it is a savepoint. */
  constructor(
    readonly access: TransactionAccess = {},
    readonly parent?: Transaction,
  ) {
    this.root = parent?.root ?? this;
    if (parent) parent.child = this;
  }

  /** What has become of its writes; nothing while that is undecided. */
  get fate(): Fate | undefined {
    return this.heir.ownFate;
  }

  /** Itself or, for a savepoint that was released, the transaction that has its writes now. */
  get heir(): Transaction {
    return this.ownFate === 'committed' && this.parent ? this.parent.heir : this;
  }

  /** Runs `work` in it, and waits for the nested calls that hold it. Throws if it must not commit. */
  async run<T>(work: () => PromiseLike<T>): Promise<T> {
    let result: T;
    try {
      result = await current.run(this, async () => work());
    } finally {
      while (this.holds.size > 0 && !this.root.doom) await this.heldOrDoomed();
      for (const ask of this.lastQuestions) await ask();
      this.isOpen = false;
    }
    if (this.root.doom) throw this.root.doom.reason;
    return result;
  }

  /** Keeps it from ending until the returned function is called. */
  hold(): () => void {
    let release = ignore;
    const held = new Promise<void>((resolve) => (release = resolve));
    this.holds.add(held);
    return () => {
      this.holds.delete(held);
      release();
    };
  }

  /** Savepoints form a stack, so those of one parent take turns. */
  inTurn<T>(work: () => Promise<T>): Promise<T> {
    return (this.turn = this.turn.then(work, work));
  }

  /** Says that its own code is using the connection. */
  touch(): void {
    for (let { child } = this; child && !child.ownFate; child = child.child) {
      child.isInterleaved = true;
    }
  }

  /** Makes the whole transaction roll back with this error, even if its code catches that. */
  abort(reason: unknown): void {
    this.root.doom ??= { reason };
    for (const tell of this.root.onDoom) tell();
  }

  /** Whether no statement can succeed in it any more, after a failure with this `error`. */
  async isAborted(error?: unknown): Promise<boolean> {
    const { query } = this.access;
    if (this.root.doom) return true;
    const hasFailed = query?.('SELECT 1', []).then(
      () => false,
      () => true,
    );
    return (hasFailed && (await withinMs(PROBE_MS, hasFailed))) ?? isTransactionConflict(error);
  }

  /** Tells the listener what becomes of its writes, at once if that is known. It must not reject. */
  onEnd(listener: Listener): Promise<void> | undefined {
    const { heir } = this;
    if (heir.ownFate) return listener(heir.ownFate);
    heir.listeners.push(listener);
    return undefined;
  }

  /** Whether anything depends on its commit. */
  get isAwaited(): boolean {
    return this.listeners.length + this.callbacks.length > 0;
  }

  /** The first word counts, except that `unknown` may turn out to be `committed`. */
  async end(fate: Fate): Promise<void> {
    if (this.ownFate && this.ownFate !== 'unknown') return;
    this.ownFate = fate;
    this.isOpen = false;
    const listeners = this.listeners.splice(0);
    const { heir } = this;
    if (heir !== this && !heir.ownFate) {
      for (const listener of listeners) heir.listeners.push(listener);
      for (const callback of this.callbacks.splice(0)) heir.callbacks.push(callback);
      return;
    }
    const final = heir.ownFate ?? fate;
    await Promise.all(listeners.map(async (listener) => listener(final)));
    if (final === 'unknown') return;
    for (const callback of this.callbacks.splice(0)) if (final === 'committed') callback();
  }

  private heldOrDoomed(): Promise<void> {
    const { onDoom } = this.root;
    return new Promise((resolve) => {
      const done = (): void => {
        onDoom.delete(done);
        resolve();
      };
      onDoom.add(done);
      void Promise.all(this.holds).then(done);
    });
  }
}

/** The transaction in whose async context this code runs, even if that has ended. */
export function transactionContext(): Transaction | undefined {
  return current.getStore();
}

/** The transaction that this code's statements are part of. */
export function openTransaction(): Transaction | undefined {
  let transaction = current.getStore();
  while (transaction && !transaction.isOpen) transaction = transaction.parent;
  return transaction;
}

/** That one, and those on other connections that are open around it. */
export function openTransactions(): Transaction[] {
  const found: Transaction[] = [];
  for (let at = current.getStore(); at; at = at.outer) {
    const { root, isOpen } = at;
    const isKnown = found.some(
      (it) => it.root === root || it.root.access.handle === root.access.handle,
    );
    if (isOpen && !isKnown) found.push(at);
  }
  return found;
}

/** Runs `fn` as if only this transaction, or none, were around it. */
export function inContextOf<T>(transaction: Transaction | undefined, fn: () => T): T {
  return current.run(transaction, fn);
}

/** Runs `fn` outside every transaction, in our async context and in those of ORMs. */
export function outsideTransactions<T>(fn: () => T): T {
  const innermost = current.getStore();
  if (!innermost) return fn();
  let run = (): T => current.run(undefined, fn);
  for (let at: Transaction | undefined = innermost; at; at = at.outer) {
    const { leave } = at.access;
    const inner = run;
    if (leave) run = () => leave(inner);
  }
  return run();
}
