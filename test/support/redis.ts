import { describeWith } from './requires.js';
import { redisProgram, type startRedis, type startRedisCluster } from './servers/redis-server.js';

export { DURABLE, startRedis, startRedisCluster } from './servers/redis-server.js';

export type RedisServer = Awaited<ReturnType<typeof startRedis>>;
export type RedisCluster = Awaited<ReturnType<typeof startRedisCluster>>;

export const describeRedis = describeWith(redisProgram, 'Redis', 'apt-get install redis-server');
