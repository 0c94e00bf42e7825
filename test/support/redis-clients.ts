import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster } from 'redis';
import { afterTest } from './cleanup.js';
import type { RedisCluster } from './redis.js';

export const redisLibraries = ['ioredis', 'node-redis'] as const;
export type RedisLibrary = (typeof redisLibraries)[number];

const ignore = () => undefined;

/** A connected client, of one server or of a Cluster. It is closed after the test. */
export async function connectRedis(library: RedisLibrary, to: { url: string } | RedisCluster) {
  if (library === 'ioredis') {
    const client = 'url' in to ? new Redis(to.url) : new Cluster(to.addresses);
    afterTest(() => client.disconnect());
    await client.on('error', ignore).ping();
    return client;
  }
  const client =
    'url' in to ? createClient({ url: to.url }) : createCluster({ rootNodes: to.rootNodes });
  client.on('error', ignore);
  await client.connect();
  afterTest(() => client.destroy());
  return client;
}
