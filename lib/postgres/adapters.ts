import { AsyncLocalStorage } from 'node:async_hooks';
import * as v from 'valibot';
import { ResilienceConfigError } from '../classify/errors.js';
import { MAX_TIMER_MS } from '../core/clock.js';
import { oneOf, options, parse } from '../support/options.js';
import { queryOf } from '../support/sql.js';
import { rememberEntities } from '../support/unit-of-work.js';
import type { UserValue } from '../util/objects.js';
import { currentTransaction } from './current-transaction.js';
import type { OpenTransaction } from './postgres-idempotency.options.js';

// Each ORM is described by shape, so that none needs to be installed.

/** A value for the store's `transaction` option. */
export interface TransactionAdapter<Handle> extends OpenTransaction {
  /** `currentTransaction()`, with the ORM's own type. */
  current(): Handle;
}

export interface AdapterOptions {
  /** The isolation level of each transaction. Default: the database's. */
  isolation?: 'read committed' | 'repeatable read' | 'serializable';
}

type Work<Handle> = (handle: Handle) => Promise<UserValue>;

const schema = options({
  isolation: v.optional(oneOf('read committed', 'repeatable read', 'serializable')),
});

/** Prisma ends a transaction after 5 s by default. `@Timeout` and `storeTimeout` take its place. */
const PRISMA_LIMITS = { timeout: MAX_TIMER_MS, maxWait: MAX_TIMER_MS };

function adapter<Handle>(
  name: string,
  [given, expected, ...members]: [given: unknown, expected: string, ...members: string[]],
  adapterOptions: AdapterOptions,
  open: OpenTransaction,
): TransactionAdapter<Handle> {
  if (!members.every((member) => member in Object(given))) {
    throw new ResilienceConfigError(`${name}()`, `its first argument must be ${expected}.`);
  }
  const { isolation } = parse(schema, adapterOptions, `${name}()`);
  const isolated: OpenTransaction = (run) =>
    open(async (handle, query, hooks) => {
      if (isolation) await queryOf(handle)?.(`SET TRANSACTION ISOLATION LEVEL ${isolation}`, []);
      await run(handle, query, hooks);
    });
  return Object.assign(isolated, { current: () => currentTransaction<Handle>() });
}

/** `currentTransaction()` gives an `EntityManager`. */
export function typeOrmTransactions<Manager extends object>(
  dataSource: { manager: Manager; transaction(work: Work<UserValue>): Promise<unknown> },
  adapterOptions: AdapterOptions = {},
): TransactionAdapter<Manager> {
  return adapter(
    'typeOrmTransactions',
    [dataSource, 'a DataSource', 'manager', 'transaction'],
    adapterOptions,
    (run) => dataSource.transaction((manager: object) => run(manager)),
  );
}

/** `currentTransaction()` gives a `Prisma.TransactionClient`. */
export function prismaTransactions<
  Client extends { $transaction(work: Work<UserValue>, limits?: object): Promise<unknown> },
>(
  prisma: Client,
  adapterOptions: AdapterOptions = {},
): TransactionAdapter<Omit<Client, '$connect' | '$disconnect' | '$on' | '$extends'>> {
  return adapter(
    'prismaTransactions',
    [prisma, 'a PrismaClient', '$transaction'],
    adapterOptions,
    (run) => prisma.$transaction((client: object) => run(client), PRISMA_LIMITS),
  );
}

/** `currentTransaction()` gives what `db.transaction` gives its callback. */
export function drizzleTransactions<Handle extends object>(
  db: { transaction(work: Work<Handle>): Promise<unknown> },
  adapterOptions: AdapterOptions = {},
): TransactionAdapter<Handle> {
  return adapter(
    'drizzleTransactions',
    [db, 'what drizzle() returns', 'transaction', 'execute'],
    adapterOptions,
    (run) => db.transaction((handle) => run(handle)),
  );
}

/** `currentTransaction()` gives a `Transaction<Database>`. */
export function kyselyTransactions<Handle extends object>(
  db: { transaction(): { execute(work: Work<Handle>): Promise<unknown> } },
  adapterOptions: AdapterOptions = {},
): TransactionAdapter<Handle> {
  return adapter(
    'kyselyTransactions',
    [db, 'a Kysely instance', 'transaction', 'executeQuery'],
    adapterOptions,
    (run) => db.transaction().execute((handle) => run(handle)),
  );
}

interface MikroManager {
  fork(options: { clear: boolean }): MikroManager;
  flush(): Promise<void>;
  transactional(work: Work<UserValue>): Promise<unknown>;
}

/** `currentTransaction()` gives a fork, which the injected `EntityManager` then stands for. */
export function mikroOrmTransactions<Manager extends MikroManager>(
  em: Manager,
  adapterOptions: AdapterOptions = {},
): TransactionAdapter<Manager> {
  // A savepoint has a fork of its own, so that what a failed method has persisted is not flushed later.
  const within =
    (parent: MikroManager, leave?: <T>(fn: () => T) => T): OpenTransaction =>
    async (run) => {
      const isSavepoint = !leave;
      if (isSavepoint) await parent.flush();
      // The fork has its parent's entities, which a rollback alone would leave changed.
      const restore = rememberEntities(parent);
      try {
        await parent.transactional((fork: MikroManager) =>
          run(fork, undefined, { leave, savepoint: within(fork) }),
        );
      } catch (error) {
        restore();
        throw error;
      }
    };
  return adapter(
    'mikroOrmTransactions',
    [em, 'an EntityManager, such as orm.em', 'fork', 'transactional'],
    adapterOptions,
    (run) => within(em.fork({ clear: false }), AsyncLocalStorage.snapshot())(run),
  );
}

/** Opens transactions through a `TransactionHost`, and joins those of `@Transactional()`. */
export function clsTransactions<Handle>(txHost: {
  readonly tx: Handle;
  isTransactionActive(): boolean;
  withTransaction(...args: UserValue[]): Promise<unknown>;
}): TransactionAdapter<Handle> {
  return adapter('clsTransactions', [txHost, 'a TransactionHost', 'withTransaction'], {}, (run) => {
    const work = (): Promise<void> => run(txHost.tx as object);
    const opensInPrisma = !txHost.isTransactionActive() && '$transaction' in Object(txHost.tx);
    return opensInPrisma
      ? txHost.withTransaction(PRISMA_LIMITS, work)
      : txHost.withTransaction(work);
  });
}
