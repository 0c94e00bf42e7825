import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Redis } from 'ioredis';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { createClient, createClientPool, RESP_TYPES } from 'redis';
import { until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { connectRedis, redisLibraries } from '../support/redis-clients.js';
import { describeRedis, DURABLE, type RedisServer } from '../support/redis.js';
import { startRedis, startRedisCluster } from '../support/redis.js';
import { startLossyProxy } from '../support/servers/lossy-proxy.js';
import { bid, CLAIMED, warmedUp } from './bids.js';

describeRedis('RedisIdempotencyStore', () => {
  let server: RedisServer;
  beforeAll(async () => {
    server = await startRedis(DURABLE);
  });
  afterAll(() => server.stop());

  async function own<T extends { stop(): unknown }>(starting: Promise<T>) {
    const started = await starting;
    afterTest(() => started.stop());
    return started;
  }

  function ioredis(options: object, { url } = server) {
    const client = new Redis(url, options);
    afterTest(() => client.disconnect());
    return client;
  }

  async function expectFirstCallAndReplay(store: RedisIdempotencyStore, claim = bid()) {
    expect(await store.claim(claim)).toEqual(CLAIMED);
    expect(await store.complete(claim, '"é"')).toBe(true);
    expect(await store.claim(bid({ key: claim.key }))).toEqual({ state: 'done', record: '"é"' });
  }

  describe.each(redisLibraries)('with %s', (library) => {
    it('takes two round trips for a first call and one for a replay', async () => {
      const proxy = await own(startLossyProxy(server));
      const client = await connectRedis(library, proxy);
      for (const store of [await warmedUp(client), new RedisIdempotencyStore(client)]) {
        const before = proxy.counts.requests;
        await expectFirstCallAndReplay(store);
        expect(proxy.counts.requests - before).toBe(3);
      }
    });

    it('keeps claims and results through a crash of a server that persists', async () => {
      const store = await warmedUp(await connectRedis(library, server));
      const [running, finished] = [bid(), bid()];
      await store.claim(running);
      await expectFirstCallAndReplay(store, finished);
      await server.restart();
      await until(() => store.claim(bid()).catch(() => false));

      expect(await store.claim(bid({ key: running.key }))).toEqual({ state: 'running' });
      expect(await store.claim(bid({ key: finished.key }))).toMatchObject({ state: 'done' });
      expect(await store.complete(running, '1')).toBe(true);
    });

    it('knows its own claim when the reply to it was lost', async () => {
      const proxy = await own(startLossyProxy(server));
      const store = await warmedUp(await connectRedis(library, proxy));
      const claim = bid();
      void proxy.loseReply(claim.key);
      // ioredis sends it again by itself, and node-redis rejects.
      expect(await store.claim(claim).catch(() => store.claim(claim))).toEqual(CLAIMED);
      expect(proxy.counts.lostReplies).toBe(1);
    });

    it('still replays when the server is full, and refuses new keys', async () => {
      const full = await own(startRedis());
      const store = await warmedUp(await connectRedis(library, full));
      const claim = bid();
      await expectFirstCallAndReplay(store, claim);
      await full.cli('config', 'set', 'maxmemory', '1');
      expect(await store.claim(bid({ key: claim.key }))).toMatchObject({ state: 'done' });
      await expect(store.claim(bid())).rejects.toThrow('OOM');
    });

    it('warns once of a policy that evicts', async () => {
      const evicting = await own(startRedis(['--maxmemory-policy', 'volatile-lru']));
      await warmedUp(await connectRedis(library, server));
      expect(logged(/maxmemory/)).toEqual([]);
      await warmedUp(await connectRedis(library, evicting));
      expect(logged(/^warn: .*volatile-lru.*noeviction/)).toHaveLength(1);
    });
  });

  it('warns when only one node of a Cluster evicts', async () => {
    const cluster = await own(startRedisCluster());
    await cluster.nodes[2].cli('config', 'set', 'maxmemory-policy', 'allkeys-lfu');
    const store = new RedisIdempotencyStore(await connectRedis('ioredis', cluster));
    for (let n = 0; n < 32; n++) await store.claim(bid({ key: `${n}`.padStart(64, '0') }));
    expect(logged(/allkeys-lfu/)).toHaveLength(1);
  });

  it('notices a policy that changes while it runs', async () => {
    const changing = await own(startRedis());
    const store = await warmedUp(ioredis({}, changing));
    await changing.cli('config', 'set', 'maxmemory-policy', 'allkeys-lru');
    jest.spyOn(performance, 'now').mockReturnValue(performance.now() + 61_000);
    await store.claim(bid());
    expect(logged(/allkeys-lru/)).toHaveLength(1);
  });

  it('works for a user that has only the commands that the manual lists', async () => {
    const commands = ['+eval', '+evalsha', '+get', '+set', '+del', '+pttl', '+pexpire'];
    await server.cli('acl', 'setuser', 'narrow', 'on', '>test', '~ballast:*', ...commands);
    const client = ioredis({ username: 'narrow', password: 'test', enableReadyCheck: false });
    await expectFirstCallAndReplay(await warmedUp(client));
  });

  it('claims by script where SET refuses NX with GET, as before Redis 7', async () => {
    const client = ioredis({});
    const set = jest.spyOn(client, 'set').mockRejectedValue(new Error('ERR syntax error'));
    await expectFirstCallAndReplay(await warmedUp(client));
    expect(set).toHaveBeenCalledTimes(1);
  });

  it("follows its prefix, and the client's keyPrefix and reply types", async () => {
    const client = ioredis({ keyPrefix: 'app:', stringNumbers: true });
    const [first, second] = [bid(), bid()];
    await expectFirstCallAndReplay(new RedisIdempotencyStore(client, { prefix: 'pay:' }), first);
    await expectFirstCallAndReplay(await warmedUp(client), second);
    const keys = [`app:pay:${first.key}`, `app:ballast:idempotency:${second.key}`];
    expect(await server.cli('exists', ...keys)).toBe('2');
  });

  it("takes node-redis's pool, and a client that gives Buffers", async () => {
    const pool = createClientPool({ url: server.url });
    const client = createClient({ url: server.url });
    await Promise.all([pool.connect(), client.connect()]);
    afterTest(() => Promise.all([pool.close(), client.close()]));
    await expectFirstCallAndReplay(await warmedUp(pool));
    const buffers = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
    await expectFirstCallAndReplay(await warmedUp(buffers));
  });

  it('keeps an owner and a fingerprint with spaces and line breaks as text', async () => {
    const store = await warmedUp(ioredis({}));
    const claim = bid({ owner: 'a b\n1', fingerprint: 'c d\n%l' });
    await store.claim(claim);
    expect(await store.complete({ ...claim, owner: 'a' }, '1')).toBe(false);
    expect(await store.complete(claim, '1')).toBe(true);
    expect(await store.claim(claim)).toEqual({ state: 'done', record: '1' });
    expect(await store.claim({ ...claim, fingerprint: 'c' })).toEqual({ state: 'mismatch' });
  });

  it('refuses, and leaves alone, a value of another format', async () => {
    const store = await warmedUp(ioredis({}));
    const claim = bid();
    const key = `ballast:idempotency:${claim.key}`;
    await server.cli('set', key, '2 something newer');
    await expect(store.claim(claim)).rejects.toThrow('not an idempotency record of format 1');
    await expect(store.release(claim)).rejects.toThrow('format 1');
    expect(await server.cli('get', key)).toBe('2 something newer');
  });

  it('names a bad option', () => {
    expect(() => new RedisIdempotencyStore(ioredis({}), { keyPrefix: 'a' } as never)).toThrow(
      /RedisIdempotencyStore: option "keyPrefix" is unknown/,
    );
  });
});
