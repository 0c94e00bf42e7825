// Described by shape, so that our types need neither package installed.

/** An ioredis `Redis` or `Cluster`. */
export interface IoRedisClient {
  evalsha(sha: string, keyCount: number, ...keysAndArgs: string[]): Promise<unknown>;
  eval(source: string, keyCount: number, ...keysAndArgs: string[]): Promise<unknown>;
}

/** What node-redis's `createClient`, `createClientPool`, `createCluster` or `createSentinel` gives. */
export interface NodeRedisClient {
  evalSha(sha: string, input: { keys: string[]; arguments: string[] }): Promise<unknown>;
  eval(source: string, input: { keys: string[]; arguments: string[] }): Promise<unknown>;
}

/** A client of ioredis or node-redis. Connecting and closing it is up to you. */
export type RedisClient = IoRedisClient | NodeRedisClient;
