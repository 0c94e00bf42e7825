import type { RedisClient } from './redis-client.js';

/** The Cluster clients of ioredis and node-redis. */
interface Cluster {
  nodes?(role: 'master'): RedisClient[];
  readonly masters?: unknown[];
  nodeClient(node: unknown): RedisClient | Promise<RedisClient>;
}

/** A client for each server that holds keys, for a command that names none. */
export async function primariesOf(client: RedisClient): Promise<RedisClient[]> {
  // ioredis knows its nodes only once it has connected.
  if ('evalsha' in client) await client.eval('return 1', 0);
  const cluster = client as unknown as Cluster;
  if (cluster.nodes) return cluster.nodes('master');
  return cluster.masters
    ? Promise.all(cluster.masters.map(async (node) => cluster.nodeClient(node)))
    : [client];
}

/** What the client puts before each key, though not before a pattern. */
export function keyPrefixOf(client: RedisClient): string {
  return (client as { options?: { keyPrefix?: string } }).options?.keyPrefix ?? '';
}
