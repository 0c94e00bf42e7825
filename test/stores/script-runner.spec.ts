import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { script, scriptRunner } from '../../lib/redis/script-runner.js';
import { until } from '../support/async.js';
import { connectRedis, redisLibraries } from '../support/redis-clients.js';
import { describeRedis, type RedisCluster, type RedisServer } from '../support/redis.js';
import { startRedis, startRedisCluster } from '../support/redis.js';

const add = script(`return {redis.call('INCRBY', KEYS[1], ARGV[1]), ARGV[2]}`);

describeRedis('running a script', () => {
  let server: RedisServer;
  let cluster: RedisCluster;
  beforeAll(async () => {
    [server, cluster] = await Promise.all([startRedis(), startRedisCluster()]);
  });
  afterAll(() => Promise.all([server.stop(), cluster.stop()]));

  describe.each(redisLibraries)('with %s', (library) => {
    it('goes on after the server has restarted and forgotten it', async () => {
      const run = scriptRunner(await connectRedis(library, server), 'test');
      expect(await run(add, [library], ['2', 'é'])).toEqual([2, 'é']);
      await server.restart();
      await until(() => run(add, ['probe'], ['1', '']).catch(() => false));
      expect(await run(add, [library], ['3', ''])).toEqual([3, '']);
    });

    it('reaches the node of a Cluster that holds the key', async () => {
      const run = scriptRunner(await connectRedis(library, cluster), 'test');
      for (let n = 0; n < 20; n++) {
        expect(await run(add, [library + n], [`${n}`, ''])).toEqual([n, '']);
      }
      for (const node of cluster.nodes) expect(await node.cli('dbsize')).not.toBe('0');
    });

    it('does not run a failing script twice', async () => {
      const run = scriptRunner(await connectRedis(library, server), 'test');
      const failing = script(`return redis.error_reply('ERR run ' .. redis.call('INCR', KEYS[1]))`);
      await expect(run(failing, [`${library}-failing`], [])).rejects.toThrow('run 1');
      await expect(run(failing, [`${library}-failing`], [])).rejects.toThrow('run 2');
    });
  });
});

it.each([undefined, 'redis://localhost', {}, Promise.resolve()])(
  'refuses %p as a client',
  (bad) => {
    expect(() => scriptRunner(bad as never, 'Store')).toThrow(/Store.*must be a client/);
  },
);
