export { afterCommit } from '../context/after-commit.js';
export {
  type AdapterOptions,
  clsTransactions,
  drizzleTransactions,
  kyselyTransactions,
  mikroOrmTransactions,
  prismaTransactions,
  type TransactionAdapter,
  typeOrmTransactions,
} from './adapters.js';
export { currentTransaction } from './current-transaction.js';
export type { PostgresClient } from './postgres-client.js';
export { PostgresIdempotencyStore } from './postgres-idempotency.store.js';
