import { expect, it } from '@jest/globals';
import { stall } from '../support/async.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis } from '../support/redis.js';
import { instance, newPrefix, tally, useRedis } from './support.js';

describeRedis('a quota on a Redis that knows no script yet', () => {
  const redis = useRedis();
  async function start(limit: number) {
    const client = await connectRedis('ioredis', redis);
    await client.script('FLUSH');
    const outboundRateLimit = { limit, interval: '1h', distributed: true };
    const { call, outcome } = await instance(
      client,
      { outboundRateLimit },
      { prefix: newPrefix() },
    );
    return { client, call, outcome };
  }

  it('loses no turn to a stall in the middle of a burst', async () => {
    const { outcome } = await start(11);
    await outcome();
    let runs = 0;
    const work = () => runs++ === 0 && stall(50);
    const burst = Promise.all(Array.from({ length: 12 }, () => outcome(work)));
    // So that the answers are read together.
    process.nextTick(stall, 50);
    expect(tally(await burst)).toEqual({ ok: 10, RATE_LIMITED: 2 });
  });

  it.each([
    ['is new', false],
    ['has forgotten its scripts', true],
  ])('gives a cancelled turn to the next call when Redis %s', async (_, forgets) => {
    const { client, call, outcome } = await start(2);
    const cancel = async () => {
      const caller = new AbortController();
      const cancelled = call(() => undefined, caller.signal);
      caller.abort();
      await expect(cancelled).rejects.toMatchObject({ name: 'AbortError' });
    };
    if (forgets) {
      await cancel();
      await client.ping();
      await client.script('FLUSH');
    }
    expect(await outcome()).toBe('ok');
    await cancel();
    expect([await outcome(), await outcome()]).toEqual(['ok', 'RATE_LIMITED']);
  });
});
