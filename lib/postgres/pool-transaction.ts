import { openTransaction } from '../context/transaction.js';
import type { RunSql } from '../support/sql.js';
import { ignore, isObject } from '../util/objects.js';
import type { PooledClient, PostgresClient, PostgresPool } from './postgres-client.js';
import { isStrict, SHOW_ISOLATION } from './session.js';

/** These take no snapshot, and `SET` may choose the isolation level. */
const SETTING = /^\s*(SET|SHOW)\s[^;]*;?\s*$/i;

export function rolledBackAtCommit(): Error {
  return new Error(
    'The transaction did not commit, although COMMIT raised no error. A statement that the ' +
      'method did not await may have failed.',
  );
}

/** One of the pool's connections, which sends one statement at a time, and none after its release. */
export class PoolTransaction {
  /** Runs before the statement that takes the snapshot, if the isolation level keeps that. */
  onSnapshot: ((query: RunSql) => Promise<unknown>) | undefined;
  /** What the method gets. */
  readonly handle: PostgresClient;
  private hasOneSnapshot: boolean | undefined;
  private pending = 0;
  private last: Promise<unknown> = Promise.resolve();
  private isOver = false;

  private constructor(private readonly client: PooledClient) {
    const query = (...args: unknown[]): unknown => {
      openTransaction()?.touch();
      return this.send(args);
    };
    this.handle = new Proxy(client, {
      get: (target, name): unknown => (name === 'query' ? query : Reflect.get(target, name)),
    });
  }

  static open(pool: PostgresPool): Promise<PoolTransaction> {
    return new Promise((resolve, reject) => {
      pool.connect((error, client) => {
        if (client) resolve(new PoolTransaction(client));
        else reject(error ?? new Error('The pool gave no connection'));
      });
    });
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
      this.hasOneSnapshot = isStrict((answers as unknown[]).at(-1));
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
    const [first] = args;
    const direct = (...given: unknown[]): Promise<unknown> =>
      this.client.query(...(given as [string]));
    if (this.isOver) {
      return Promise.reject(
        new Error('The transaction has ended. Await each statement before the method returns.'),
      );
    }
    // A cursor, a stream or a callback gives no promise to wait for.
    if ((isObject(first) && 'submit' in first) || typeof args.at(-1) === 'function') {
      return direct(...args);
    }

    const sendNow = (): Promise<unknown> => {
      const text = String(isObject(first) ? first.text : first);
      const prepared = this.prepareFor(text, direct);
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
      if (/isolation/i.test(text)) this.hasOneSnapshot = undefined;
      return undefined;
    }
    this.onSnapshot = undefined;
    if (this.hasOneSnapshot === false) return undefined;
    return (async () => {
      this.hasOneSnapshot ??= isStrict(await query(SHOW_ISOLATION, []));
      if (this.hasOneSnapshot) await onSnapshot(query);
    })();
  }
}
