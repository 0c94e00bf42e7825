export type { RedisClient } from './redis-client.js';
export { RedisDistributedState } from './distributed/redis-distributed-state.js';
export { RedisIdempotencyStore } from './redis-idempotency.store.js';
