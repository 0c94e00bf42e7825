import { openTransaction } from '../context/transaction.js';
import { noteStatement } from '../context/write-watch.js';
import type { RunSql } from '../support/sql.js';
import { ignore, isObject } from '../util/objects.js';
import {
  checkOut,
  type PooledClient,
  type PostgresClient,
  type PostgresPool,
} from './postgres-client.js';
import { SHOW_ISOLATION, type StrictLevel, strictLevelIn } from './session.js';

/** These take no snapshot, and `SET` may choose the isolation level. */
const SETTING = /^\s*(SET|SHOW)\s[^;]*;?\s*$/i;

const textOf = ([first]: unknown[]): string => String(isObject(first) ? first.text : first);

/** As a cursor, a stream or a call with a callback. */
function givesNoPromise(args: unknown[]): boolean {
  return (isObject(args[0]) && 'submit' in args[0]) || typeof args.at(-1) === 'function';
}

export function rolledBackAtCommit(): Error {
  return new Error(
    'The transaction did not commit, although COMMIT raised no error. A statement that the ' +
      'method did not await may have failed.',
  );
}

/** One of the pool's connections, which sends one statement at a time, and none after its release. */
export class PoolTransaction {
  /** Runs before the statement that takes the snapshot, if the isolation level keeps that. */
  onSnapshot: ((isolation: StrictLevel, query: RunSql) => Promise<unknown>) | undefined;
  /** What the method gets. */
  readonly handle: PostgresClient;
  private isolation: StrictLevel | false | undefined;
  private pending = 0;
  private last: Promise<unknown> = Promise.resolve();
  private isOver = false;

  private constructor(private readonly client: PooledClient) {
    const query = (...args: unknown[]): unknown => {
      const text = textOf(args);
      openTransaction()?.touch();
      // No count of rows shows a notification, and none can be taken beside a cursor.
      if (!SETTING.test(text))
        noteStatement(this.query, givesNoPromise(args) || /notify/i.test(text));
      return this.send(args);
    };
    this.handle = new Proxy(client, {
      get: (target, name): unknown => (name === 'query' ? query : Reflect.get(target, name)),
    });
  }

  static async open(pool: PostgresPool): Promise<PoolTransaction> {
    return new PoolTransaction(await checkOut(pool));
  }

  readonly query: RunSql = (sql, values) => this.send([sql, values]) as Promise<unknown>;

  readonly isBusy = (): boolean => this.pending > 0;

  /** Runs `work` between BEGIN and COMMIT. The last statement of `setUp` shows the isolation level. */
  async run(setUp: string[], work: () => Promise<void>): Promise<void> {
    const { client } = this;
    const end = (command: string): ReturnType<PooledClient['query']> => {
      this.isOver = true;
      return this.last.then(() => client.query(command));
    };
    let broken = false;
    try {
      const answers: unknown = await client.query(['BEGIN', ...setUp].join('; '));
      this.isolation = strictLevelIn((answers as unknown[]).at(-1));
      await work();
      if ((await end('COMMIT')).command !== 'COMMIT') throw rolledBackAtCommit();
    } catch (error) {
      await end('ROLLBACK').catch(() => (broken = true));
      throw error;
    } finally {
      client.release(broken);
    }
  }

  private send(args: unknown[]): unknown {
    const direct = (...given: unknown[]): Promise<unknown> =>
      this.client.query(...(given as [string]));
    if (this.isOver) {
      return Promise.reject(
        new Error('The transaction has ended. Await each statement before the method returns.'),
      );
    }
    if (givesNoPromise(args)) return direct(...args);

    const sendNow = (): Promise<unknown> => {
      const prepared = this.prepareFor(textOf(args), direct);
      return prepared ? prepared.then(() => direct(...args)) : direct(...args);
    };
    const answer = this.pending === 0 ? sendNow() : this.last.then(sendNow);
    this.pending++;
    this.last = answer.then(ignore, ignore).then(() => this.pending--);
    return answer;
  }

  private prepareFor(text: string, query: RunSql): Promise<unknown> | undefined {
    const { onSnapshot } = this;
    if (!onSnapshot) return undefined;
    if (SETTING.test(text)) {
      if (/isolation/i.test(text)) this.isolation = undefined;
      return undefined;
    }
    this.onSnapshot = undefined;
    if (this.isolation === false) return undefined;
    return (async () => {
      this.isolation ??= strictLevelIn(await query(SHOW_ISOLATION, []));
      if (this.isolation) await onSnapshot(this.isolation, query);
    })();
  }
}
