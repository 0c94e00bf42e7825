export type { RedisClient } from './redis-client.js';
export {
  RedisIdempotencyStore,
  type RedisIdempotencyStoreOptions,
} from './redis-idempotency.store.js';
export {
  RedisDistributedState,
  type RedisDistributedStateOptions,
} from './distributed/redis-distributed-state.js';
