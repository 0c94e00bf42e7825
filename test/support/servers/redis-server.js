import { execFile } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import { findProgram, freePort, startServer } from './server-process.js';

export const redisProgram = findProgram('redis-server');

/** With these, an acknowledged write survives `restart()`. Without, it comes back empty. */
export const DURABLE = ['--appendonly', 'yes', '--appendfsync', 'always'];

/** @param {string[]} extraArgs */
export async function startRedis(extraArgs = []) {
  const port = await freePort();
  const server = await startServer({
    program: redisProgram ?? 'redis-server',
    args: ['--port', `${port}`, '--bind', '127.0.0.1', '--save', '', ...extraArgs],
    folder: mkdtempSync(join(tmpdir(), 'ballast-redis-')),
    readyLine: /Ready to accept connections/,
    stopSignal: 'SIGKILL',
  });
  /** Runs one command with redis-cli, and gives what it prints. */
  const cli = async (...command) => {
    const args = ['-h', '127.0.0.1', '-p', port, ...command].map(String);
    return (await promisify(execFile)('redis-cli', args)).stdout.trim();
  };
  return { ...server, port, url: `redis://127.0.0.1:${port}`, cli };
}

const SLOT_RANGES = [
  [0, 5460],
  [5461, 10922],
  [10923, 16383],
];

/** Three masters. Each of `nodes` is what `startRedis` gives. Needs Redis 7. */
export async function startRedisCluster(extraArgs = []) {
  const nodes = [];
  let first;
  for (const slots of SLOT_RANGES) {
    const busPort = await freePort();
    const cluster = ['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`];
    const node = await startRedis([...cluster, ...extraArgs]);
    await node.cli('cluster', 'addslotsrange', ...slots);
    await node.cli('cluster', 'set-config-epoch', nodes.push(node));
    if (first) await node.cli('cluster', 'meet', '127.0.0.1', ...first);
    first ??= [node.port, busPort];
  }
  for (const node of nodes) {
    while (!(await node.cli('cluster', 'info')).includes('cluster_state:ok')) await delay(100);
  }
  return {
    nodes,
    /** For ioredis: `new Cluster(addresses)`. */
    addresses: nodes.map(({ port }) => ({ host: '127.0.0.1', port })),
    /** For node-redis: `createCluster({ rootNodes })`. */
    rootNodes: nodes.map(({ url }) => ({ url })),
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
