export { currentTransaction } from './current-transaction.js';
export type { PostgresClient, PostgresPool } from './postgres-client.js';
export type { PostgresIdempotencyStoreOptions } from './postgres-idempotency.options.js';
export { PostgresIdempotencyStore } from './postgres-idempotency.store.js';
