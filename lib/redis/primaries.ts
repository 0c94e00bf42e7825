import type { RedisClient } from './redis-client.js';

/** The Cluster clients of ioredis and node-redis. */
interface Cluster {
  nodes?(role: 'master'): RedisClient[];
  readonly masters?: unknown[];
  nodeClient(node: unknown): RedisClient | Promise<RedisClient>;
}

/** A client for each server that holds keys, for a command that names none. It must have connected. */
export async function primariesOf(client: RedisClient): Promise<RedisClient[]> {
  const cluster = client as unknown as Cluster;
  if (cluster.nodes) return cluster.nodes('master');
  return cluster.masters
    ? Promise.all(cluster.masters.map(async (node) => cluster.nodeClient(node)))
    : [client];
}
