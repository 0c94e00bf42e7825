import { describe, expect, it, jest } from '@jest/globals';
import { ConflictException, Injectable } from '@nestjs/common';
import { currentCall, Idempotent, type IdempotentOptions, Retry, Timeout } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, deferred, delay, failure, never, track } from '../support/async.js';
import { connectionLost, LedgerStore } from './ledger-store.js';

async function setUp(
  body: (run: number) => unknown = () => undefined,
  options: IdempotentOptions = {},
  retry: object = {},
  store = new LedgerStore(),
) {
  const recovered: boolean[] = [];
  @Injectable()
  class Payments {
    @Idempotent({ key: (id) => id, transactional: true, ...options })
    @Retry({ attempts: 3, backoff: () => 0, ...retry })
    @Timeout('10s')
    async charge(_id?: string) {
      const run = recovered.push(currentCall().recovered);
      store.write(`run ${run}`);
      await body(run);
      return { run };
    }
  }
  return { ...(await bootService(Payments, { idempotency: { store } })), store, recovered };
}

const loseReply = async (commit: () => Promise<boolean>) => {
  await commit();
  throw connectionLost();
};

describe('transactional', () => {
  it('fails the boot on a store without transactions', async () => {
    @Injectable()
    class Payments {
      @Idempotent({ key: (id) => id, transactional: true })
      async charge() {}
    }
    await expect(bootService(Payments)).rejects.toThrow(/Payments.charge.*"transactional" needs/);
  });

  it('commits the record with the writes, in no further round trip', async () => {
    const { service, store } = await setUp();
    const complete = jest.spyOn(store, 'complete');
    expect([await service.charge('a'), await service.charge('a')]).toEqual([
      { run: 1 },
      { run: 1 },
    ]);
    expect(store.effects).toEqual(['run 1']);
    expect(complete).not.toHaveBeenCalled();
  });

  it('knows that a rolled-back attempt did not happen, even under refuse', async () => {
    const { service, store, recovered } = await setUp(
      (run) => run < 5 && Promise.reject(connectionLost()),
      { onUnknown: 'refuse' },
    );
    await expect(service.charge('a')).rejects.toThrow('ECONNRESET');
    expect(await service.charge('a')).toEqual({ run: 5 });
    expect(store.effects).toEqual(['run 5']);
    expect(recovered).not.toContain(true);
  });

  it('knows that a crashed run did not happen, even under refuse', async () => {
    const options = { onUnknown: 'refuse', lease: '1s' } as const;
    const dead = await setUp(never, options);
    const live = await setUp(undefined, options, {}, dead.store);
    jest.useFakeTimers();
    jest.spyOn(dead.store, 'renew').mockImplementation(never);
    track(dead.service.charge('a'));
    await advance(2000);
    expect(await live.service.charge('a')).toEqual({ run: 1 });
    expect(live.recovered).toEqual([false]);
  });

  it('rolls back a final failure, and replays it', async () => {
    const { service, store, recovered } = await setUp(() =>
      Promise.reject(new ConflictException()),
    );
    await failure(service.charge('a'));
    expect(await failure(service.charge('a'))).toBeInstanceOf(ConflictException);
    expect([store.effects, recovered.length]).toEqual([[], 1]);
  });

  it('returns the result of a commit whose reply was lost', async () => {
    const { service, store } = await setUp();
    store.commits.push(loseReply);
    expect(await service.charge('a')).toEqual({ run: 1 });
    expect(store.effects).toEqual(['run 1']);
  });

  it('retries a failed commit as a new owner, so that the old one cannot land later', async () => {
    const { service, store } = await setUp();
    let stray!: () => Promise<boolean>;
    store.commits.push((commit) => {
      stray = commit;
      throw connectionLost();
    });
    expect(await service.charge('a')).toEqual({ run: 2 });
    expect(await stray()).toBe(false);
    expect(store.effects).toEqual(['run 2']);
  });

  it('neither retries nor stores the error while a commit is in doubt', async () => {
    const { service, store } = await setUp(undefined, { storeIf: () => true });
    store.commits.push((commit) => {
      jest.spyOn(store, 'claim').mockRejectedValueOnce(new Error('down'));
      return loseReply(commit);
    });
    await expect(service.charge('a')).rejects.toThrow('ECONNRESET');
    expect(await service.charge('a')).toEqual({ run: 1 });
    expect(store.effects).toEqual(['run 1']);
  });

  it("answers with the new owner's result after losing its claim", async () => {
    const gate = deferred();
    const { service, store } = await setUp((run) => run === 1 && gate.promise, { lease: '1s' });
    jest.useFakeTimers();
    jest.spyOn(store, 'renew').mockImplementation(never);
    const frozen = track(service.charge('a'));
    await advance(2000);
    expect(await service.charge('a')).toEqual({ run: 2 });
    gate.resolve();
    await advance(2000);
    expect(frozen.value).toEqual({ run: 2 });
    expect(store.effects).toEqual(['run 2']);
  });

  it('commits a late success, and does not run again', async () => {
    const { service, store } = await setUp(() => delay(15_000));
    jest.useFakeTimers();
    const call = track(service.charge('a'));
    await advance(15_001);
    expect([call.value, store.effects]).toEqual([{ run: 1 }, ['run 1']]);
  });

  it('does not repeat a committed attempt for retryOnResult', async () => {
    const { service, store } = await setUp(undefined, {}, { retryOnResult: () => true });
    expect(await service.charge('a')).toEqual({ run: 1 });
    expect(store.effects).toEqual(['run 1']);
  });

  it('does not run when no transaction can be opened', async () => {
    const { service, store, recovered } = await setUp();
    const transact = jest.spyOn(store, 'transact').mockRejectedValue(new Error('pool is closed'));
    expect((await failure(service.charge('a'))).code).toBe('IDEMPOTENCY_STORE_UNAVAILABLE');
    expect(recovered).toEqual([]);
    transact.mockRestore();
    expect(await service.charge('a')).toEqual({ run: 1 });
  });

  it('fails within storeTimeout when the store hangs after the claim, and never runs late', async () => {
    const { service, store, recovered } = await setUp(undefined, {}, { attempts: 1 });
    jest.useFakeTimers();
    const thaw = deferred();
    for (const method of ['transact', 'release'] as const) {
      const real: any = store[method].bind(store);
      jest
        .spyOn(store, method)
        .mockImplementation((...args) => thaw.promise.then(() => real(...args)));
    }
    const call = track(service.charge('a'));
    await advance(999);
    expect(call.error).toBeUndefined();
    await advance(1);
    expect(call.error).toMatchObject({ code: 'IDEMPOTENCY_STORE_UNAVAILABLE' });
    thaw.resolve();
    await advance();
    expect(recovered).toEqual([]);
    expect([await service.charge('a'), store.effects]).toEqual([{ run: 1 }, ['run 1']]);
  });

  it('gives each call without a key its own transaction', async () => {
    const { service, store } = await setUp(undefined, { required: false });
    store.commits.push(loseReply);
    expect([await service.charge(), await service.charge()]).toEqual([{ run: 1 }, { run: 2 }]);
    expect(store.effects).toEqual(['run 1', 'run 2']);
  });
});
