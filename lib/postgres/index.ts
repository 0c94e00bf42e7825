export { currentTransaction } from './current-transaction.js';
export type { PostgresClient } from './postgres-client.js';
export { PostgresIdempotencyStore } from './postgres-idempotency.store.js';
