import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { currentCall, detach, Idempotent, MemoryIdempotencyStore, Timeout } from 'nestjs-ballast';
import { of } from 'rxjs';
import { connectionLost } from '../idempotency/ledger-store.js';
import { bootService } from '../support/app.js';
import { advance, deferred, delay, failure, never, track, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { rejecting } from '../support/protect.js';
import { codeOf, refused, RESULT, retries, shop, step } from './shop.js';
import { describeStores, plainStore } from './stores.js';

describeStores('steps', (open) => {
  it('resume on another instance after a known failure, even under refuse', async () => {
    const { store } = await open();
    const [a, b] = [
      await shop(store, { onUnknown: 'refuse' }),
      await shop(store, { onUnknown: 'refuse' }),
    ];
    a.faults.ship = rejecting(refused());
    await expect(a.order()).rejects.toThrow('refused');
    expect(await b.order()).toEqual(RESULT);
    expect(await a.order()).toEqual(RESULT);
    expect([a.ran, b.ran]).toEqual([['reserve', 'charge', 'ship'], ['ship']]);
    expect(b.keys.ship).toBe(a.keys.ship);
    expect(new Set(Object.values(a.keys)).size).toBe(3);
  });

  it('rerun only the step whose outcome is unknown, as recovered', async () => {
    const { order, faults, ran } = await shop((await open()).store);
    faults.charge = rejecting(connectionLost());
    await failure(order());
    expect(await order()).toEqual(RESULT);
    expect(ran).toEqual(['reserve', 'charge', 'charge (recovered)', 'ship (recovered)']);
  });

  it('never meet a repeat with other arguments', async () => {
    const { order, faults, ran } = await shop((await open()).store);
    faults.charge = rejecting(refused());
    await failure(order('order-1', 100));
    expect(await codeOf(order('order-1', 999))).toBe('KEY_REUSED');
    expect(ran).toEqual(['reserve', 'charge']);
  });

  it('do not begin on the word of a reply that was read after the lease had lapsed', async () => {
    const { store } = await open();
    const thaw = deferred();
    const frozen = {
      ...plainStore(store as any),
      checkpoint: store.checkpoint!.bind(store),
      claim: async (claim) => {
        const answer = await store.claim(claim);
        await thaw.promise;
        return answer;
      },
    };
    const options = { lease: 300, storeTimeout: '5s' };
    const [a, b] = [await shop(frozen, options), await shop(store, options)];
    const stale = failure(a.order());
    await delay(400);
    expect(await b.order()).toEqual(RESULT);
    thaw.resolve();
    expect([(await stale).code, a.ran]).toEqual(['IDEMPOTENCY_KEY_IN_USE', []]);
  });

  it('record nothing for an owner that has lost its claim, and stop it', async () => {
    const { store } = await open();
    const [a, b] = [await shop(store), await shop(store)];
    const claims = jest.spyOn(store, 'claim');
    const gate = deferred();
    a.faults.charge = () => gate.promise;
    const stale = failure(a.order());
    await until(() => a.ran.length === 2);
    await store.renew({ ...claims.mock.calls[0][0], leaseMs: 0 });
    b.faults.charge = rejecting(refused());
    await failure(b.order());
    gate.resolve();
    expect((await stale).code).toBe('IDEMPOTENCY_KEY_IN_USE');
    expect(a.ran).toEqual(['reserve', 'charge']);
    expect((await b.support.inspect({ key: 'order-1' }))?.steps).toMatchObject([
      { name: 'reserve' },
    ]);
  });

  it.each(['has failed further on', 'has finished'])(
    'stop an owner that was cut off, after support has let another in that %s',
    async (how) => {
      const { store } = await open();
      const gate = deferred();
      const charge = jest.fn();
      const body = (pause, ship) => async () => {
        await step('reserve', () => 1);
        await pause;
        await step('charge', charge);
        return step('ship', ship);
      };
      const cutOff = {
        ...plainStore(store as any),
        renew: never,
        checkpoint: store.checkpoint.bind(store),
      };
      const a = await shop(cutOff, {
        body: body(gate.promise, () => 1),
        lease: 100,
        storeTimeout: '2s',
        onUnknown: 'refuse',
      });
      const b = await shop(store, {
        body: body(0, () => how === 'has finished' || Promise.reject(refused())),
      });
      const stale = codeOf(a.order());
      await until(async () => (await b.support.inspect({ key: 'order-1' }))?.state === 'unknown');
      await b.support.release({ key: 'order-1' });
      await b.order().catch(() => undefined);
      cutOff.renew = store.renew.bind(store) as any;
      gate.resolve();
      expect([await stale, charge.mock.calls.length]).toEqual(['KEY_IN_USE', 1]);
    },
  );

  it('cost one command each', async () => {
    const { store } = await open();
    const spies = (['claim', 'checkpoint', 'complete', 'renew'] as const).map((it) =>
      jest.spyOn(store, it),
    );
    await (await shop(store)).order();
    expect(spies.map((spy) => spy.mock.calls.length)).toEqual([1, 3, 1, 0]);
  });
});

describe('a step', () => {
  const memory = () => new MemoryIdempotencyStore();

  it.each([
    ['with a key', 'order-1'],
    ['without one', null],
  ])('is not run again by a retry, %s', async (_, id) => {
    const { order, faults, ran } = await shop(memory(), {
      decorators: [retries()],
      required: false,
    });
    faults.charge = faults.ship = rejecting(refused());
    expect(await order(id)).toEqual(RESULT);
    expect(ran).toEqual(['reserve', 'charge', 'charge', 'ship', 'ship']);
  });

  it('is given the key that idempotencyKey gives for its name', async () => {
    const body = async () => [await step('pay', (key) => key), currentCall().idempotencyKey('pay')];
    const [given, asked] = await (await shop(memory(), { body })).order();
    expect(given).toBe(asked);
  });

  it('gives a retry its result as it was, whatever the first attempt did to it', async () => {
    const body = async () => {
      const cart = await step('load', () => ['tea']);
      cart.push('gift');
      if (currentCall().attempt === 1) throw refused();
      return cart;
    };
    const { order } = await shop(memory(), { body, decorators: [retries()], required: false });
    expect([await order(), await order(null)]).toEqual([
      ['tea', 'gift'],
      ['tea', 'gift'],
    ]);
  });

  it('leaves the key unknown if the method hides its unknown outcome behind a known failure', async () => {
    const charge = jest.fn(rejecting(connectionLost()));
    const body = () => step('charge', charge).catch(rejecting(refused()));
    const { order } = await shop(memory(), { body, onUnknown: 'refuse', decorators: [retries()] });
    expect([await codeOf(order()), await codeOf(order())]).toEqual([
      'ECONNREFUSED',
      'OUTCOME_UNKNOWN',
    ]);
    expect(charge).toHaveBeenCalledTimes(1);
  });

  it('is recorded though one beside it has failed', async () => {
    const slow = jest.fn(() => delay(30).then(() => 'slow'));
    const quick = jest.fn(async () => 'quick').mockRejectedValueOnce(refused());
    const body = () => Promise.all([step('slow', slow), step('quick', quick)]);
    const { order } = await shop(memory(), { body, onUnknown: 'refuse' });
    await failure(order());
    expect(await order()).toEqual(['slow', 'quick']);
    expect(slow).toHaveBeenCalledTimes(1);
  });

  it('may be in a helper with a retry of its own, whose next attempt waits for a step that was cut', async () => {
    const ran: string[] = [];
    @Injectable()
    class Orders {
      @Idempotent({ key: (id) => id })
      async place(_id: string) {
        return this.helper();
      }

      @retries()
      @Timeout(100)
      async helper() {
        await step('a', () => ran.push('a'));
        return step('b', () => delay(150).then(() => ran.push('b')));
      }
    }
    const { service } = await bootService(Orders);
    jest.useFakeTimers();
    const call = track(service.place('1'));
    await advance(1000);
    expect([call.value, ran]).toEqual([2, ['a', 'b']]);
  });

  it('waits for a store that is down, and leaves the key unknown if it stays so', async () => {
    const store = memory();
    const { order, ran } = await shop(store, { onUnknown: 'refuse', lease: '3s' });
    jest.useFakeTimers();
    const checkpoint = jest.spyOn(store, 'checkpoint').mockRejectedValueOnce(refused());
    const brief = track(order('brief'));
    await advance(100);
    expect(brief.value).toEqual(RESULT);

    checkpoint.mockRejectedValue(refused());
    const long = track(order('long'));
    await advance(3000);
    expect(long.error.code).toBe('IDEMPOTENCY_STORE_UNAVAILABLE');
    expect(await codeOf(order('long'))).toBe('OUTCOME_UNKNOWN');
    expect(ran.slice(3)).toEqual(['reserve']);
  });

  it('does not let a resumed call hand its nested key to another effect', async () => {
    const keys: string[] = [];
    const between = jest.fn(async () => 0).mockRejectedValueOnce(refused());
    @Injectable()
    class Payouts {
      @Idempotent({ key: (id) => id })
      async payAll(_id: string) {
        await step('seller', () => this.pay('seller'));
        await between();
        await step('courier', () => this.pay('courier'));
      }

      @Timeout('1s')
      async pay(_to: string) {
        keys.push(currentCall().idempotencyKey('card'));
      }
    }
    const { service } = await bootService(Payouts);
    await failure(service.payAll('1'));
    await expect(service.payAll('1')).rejects.toThrow('already has it');
    expect(keys).toHaveLength(1);
  });

  it('is recorded under the key around it, if its own call has none', async () => {
    const inner = await shop(memory(), { required: false });
    inner.faults.ship = rejecting(refused());
    const { order } = await shop(memory(), { body: () => inner.order(null) });
    await failure(order());
    expect([await order(), inner.ran]).toEqual([RESULT, ['reserve', 'charge', 'ship', 'ship']]);
  });

  it('comes along when its keys get another name', async () => {
    const store = memory();
    const before = await shop(store, { body: () => step('a', () => 1).then(rejecting(refused())) });
    await failure(before.order());
    @Injectable()
    class Renamed {
      @Idempotent({ name: 'renamed', key: (id) => id, previous: [{ name: 'checkout' }] })
      async order(_id: string) {
        return step('a', () => 2);
      }
    }
    const { service } = await bootService(Renamed, { idempotency: { store } });
    expect(await service.order('order-1')).toBe(1);
  });

  it('that is too large changes no result, and is never run again', async () => {
    const big = jest.fn(() => 'x'.repeat(600));
    const last = jest.fn(async () => 'end').mockRejectedValueOnce(refused());
    const body = async () => [
      (await step('a', big)).length,
      (await step('b', big)).length,
      await last(),
    ];
    const { order } = await shop(memory(), { body, maxResultBytes: 1000 });
    await failure(order());
    expect(await codeOf(order())).toBe('RECORD_UNREADABLE');
    expect(big).toHaveBeenCalledTimes(2);
    expect(await order('order-2')).toEqual([600, 600, 'end']);
    expect(logged(/step "b".*larger than maxResultBytes/)).toHaveLength(1);
  });

  const twice = async () => [await step('a', () => 1), await step('a', () => 2)];
  const many = async () => {
    for (let n = 0; n <= 1000; n++) await step(`item ${n}`, () => n);
  };
  it.each<[string, () => unknown, RegExp]>([
    ['a name that the run has used', twice, /already used that name/],
    [
      'one name at once',
      () => Promise.all([1, 2].map(() => step('a', () => delay(1)))),
      /already used/,
    ],
    ['too many', many, /at most 1000 steps/],
    ['an Observable', () => step('a', () => of(1)), /firstValueFrom/],
    ['no name', () => step('', () => 1), /takes a name/],
    ['a promise for its function', () => step('a', Promise.resolve() as any), /and a function/],
    ['detached work', () => detach(() => step('a', () => 1)), /no @Idempotent method/],
  ])('refuses %s', async (_, body, message) => {
    await expect((await shop(memory(), { body })).order()).rejects.toThrow(message);
  });

  it('is refused outside @Idempotent, after its call, and on a store that cannot keep it', async () => {
    const fn = jest.fn();
    await expect(step('a', fn)).rejects.toThrow('no @Idempotent method is running here');
    let late!: any;
    await (await shop(memory(), { body: () => void (late = currentCall().step) })).order();
    await expect(late('a', fn)).rejects.toThrow('its call has ended');
    const { order } = await shop(plainStore(), { body: () => step('a', fn) });
    await expect(order()).rejects.toThrow('no `checkpoint` method');
    expect(fn).not.toHaveBeenCalled();
  });
});
