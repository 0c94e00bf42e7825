import type { ModulesContainer } from '@nestjs/core';
import { readError } from '../../classify/classify.js';
import {
  type Fate,
  inContextOf,
  openTransaction,
  outsideTransactions,
  Transaction,
  transactionContext,
} from '../../context/transaction.js';
import type { Services } from '../../core/contract.js';
import { countWrites, oneAtATime, queryOf } from '../../support/sql.js';
import { unitOfWorkOf } from '../../support/unit-of-work.js';
import { isObject } from '../../util/objects.js';
import { wrappersIn } from './discovery.js';

/** The `TransactionHost` of @nestjs-cls/transactional, which has no hook for a transaction's end. */
interface Host {
  readonly tx: unknown;
  isTransactionActive(): boolean;
  withTransaction(...args: unknown[]): Promise<unknown>;
  withoutTransaction(fn: () => Promise<unknown>): Promise<unknown>;
}

type Work = () => Promise<unknown>;

function isHost(instance: unknown): instance is Host {
  const prototype: unknown = isObject(instance) && Object.getPrototypeOf(instance);
  const members = ['tx', 'isTransactionActive', 'withTransaction', 'withoutTransaction'];
  return isObject(prototype) && members.every((member) => member in prototype);
}

/** Makes each transaction of one host known to the calls that run inside it. */
export class WatchedHost {
  private readonly own = new WeakSet<Transaction>();
  private readonly open: Host['withTransaction'];
  private readonly suspend: Host['withoutTransaction'];
  /** Nothing until the database has said. A statement that it refuses would end a transaction. */
  private countsWrites: boolean | undefined = false;
  private probing: Promise<void> | undefined;

  constructor(
    private readonly host: Host,
    private readonly services: Services,
  ) {
    const prototype = Object.getPrototypeOf(host) as Host;
    this.open = host.withTransaction.bind(host);
    this.suspend = host.withoutTransaction.bind(host);
    host.withTransaction = (...args) => this.watch(args);
    host.withoutTransaction = (fn) => this.suspend(() => inContextOf(this.others(), fn));
    Object.defineProperty(host, 'tx', {
      configurable: true,
      get: (): unknown => {
        openTransaction()?.touch();
        return Reflect.get(prototype, 'tx', host);
      },
    });
  }

  /** Whether its database is PostgreSQL, or has not answered. */
  get mayBePostgres(): boolean {
    return this.countsWrites !== false || this.probing !== undefined;
  }

  /** Finds out, outside any transaction, whether the database can say what one has written. */
  probe(): Promise<void> {
    const ask = async (): Promise<void> => {
      try {
        const query = queryOf(this.host.tx);
        this.countsWrites = query !== undefined && (await countWrites(query)) !== undefined;
      } catch (error) {
        this.countsWrites = readError(error)?.kind === 'transient' ? undefined : false;
      }
    };
    return (this.probing ??= outsideTransactions(() => this.leave(ask)).finally(
      () => (this.probing = undefined),
    ));
  }

  private async watch(args: unknown[]): Promise<unknown> {
    const { host } = this;
    const work = args.at(-1) as Work;
    const around = host.isTransactionActive() ? host.tx : undefined;
    const seen: { transaction?: Transaction; fate: Fate } = { fate: 'rolled-back' };

    const inside = async (): Promise<unknown> => {
      if (!host.isTransactionActive()) return work();
      const isSavepoint = around !== undefined && args[0] === 'NESTED';
      if (host.tx === around && !isSavepoint) return work();
      const transaction = (seen.transaction = this.begin(isSavepoint));
      const result = await transaction.run(work);
      // After a failure that the method has caught, PostgreSQL answers COMMIT with a quiet rollback.
      if (!transaction.isAwaited || !(await transaction.isAborted())) seen.fate = 'unknown';
      return result;
    };
    try {
      const named = Object.defineProperty(inside, 'name', { value: work.name });
      const result = await this.open(...args.slice(0, -1), named);
      if (seen.fate === 'unknown') seen.fate = 'committed';
      return result;
    } finally {
      await seen.transaction?.end(seen.fate);
    }
  }

  private begin(isSavepoint: boolean): Transaction {
    const handle = this.host.tx;
    const query = this.countsWrites ? queryOf(handle) : undefined;
    if (this.countsWrites === undefined) void this.probe();
    const access = {
      handle,
      query: query && oneAtATime(query),
      ...unitOfWorkOf(handle),
      services: this.services,
      leave: this.leave,
    };
    const transaction = new Transaction(access, isSavepoint ? openTransaction() : undefined);
    this.own.add(transaction);
    return transaction;
  }

  /** The transaction of something else, if that is around all those of this host. */
  private others(): Transaction | undefined {
    let found = transactionContext();
    for (let at = found; at; at = at.outer) if (this.own.has(at)) found = at.outer;
    return found;
  }

  private readonly leave = <T>(fn: () => T): T => {
    let result: T | undefined;
    void this.suspend(() => {
      result = fn();
      return Promise.resolve();
    });
    return result as T;
  };
}

export function watchTransactionHosts(
  modules: ModulesContainer,
  services: Services,
): WatchedHost[] {
  const instances = new Set(wrappersIn(modules).map(({ instance }): unknown => instance));
  return [...instances].filter(isHost).map((host) => new WatchedHost(host, services));
}
