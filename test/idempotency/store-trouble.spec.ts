import { describe, expect, it, jest } from '@jest/globals';
import { Post } from '@nestjs/common';
import { Idempotent, type IdempotentOptions, MemoryIdempotencyStore } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, failure, never, track } from '../support/async.js';
import { logged } from '../support/logs.js';

const HOUR = 3_600_000;
const outage = new Error('store down');

async function payments(options: IdempotentOptions = {}) {
  class Payments {
    @Idempotent({ key: (_work, key = 'k') => key, ...options })
    async charge(work: () => unknown, _key?: unknown, _extra?: unknown) {
      return work();
    }

    @Post()
    @Idempotent()
    async keyless() {}
  }
  const store = new MemoryIdempotencyStore();
  const booted = await bootService(Payments, { idempotency: { store } });
  jest.useFakeTimers();
  const reported = () =>
    booted.events.flatMap((event) =>
      event.type === 'idempotency-store-failed' ? [event.error] : [],
    );
  return { ...booted, store, reported };
}

describe('a store that fails', () => {
  it('to save is tried again until the ttl is over, and each failure is reported', async () => {
    const { service, store, reported } = await payments({ ttl: '10s' });
    const complete = jest.spyOn(store, 'complete').mockRejectedValue(outage);
    expect(await service.charge(() => 'paid')).toBe('paid');
    await advance(20_000);
    const tries = complete.mock.calls.length;
    await advance(60_000);
    expect(tries).toBeGreaterThan(5);
    expect(reported()).toEqual(Array(tries).fill(outage));
  });

  it('to save, because the claim is gone, is reported', async () => {
    const { service, store, reported } = await payments();
    jest.spyOn(store, 'complete').mockResolvedValue(false);
    await service.charge(() => 'paid');
    expect(String(reported())).toContain('the claim was lost');
  });

  it("to release is reported, and the caller gets the method's own error", async () => {
    const { service, store, reported } = await payments();
    jest.spyOn(store, 'release').mockRejectedValue(outage);
    const refused = Object.assign(new Error('refused'), { code: 'ECONNREFUSED' });
    expect(await failure(service.charge(() => Promise.reject(refused)))).toBe(refused);
    expect(reported()).toEqual([outage]);
  });

  it('to claim is named in the detail', async () => {
    const { service, store } = await payments();
    jest.spyOn(store, 'claim').mockRejectedValue(outage);
    expect((await failure(service.charge(never))).detail).toMatch(/try again \(store down\)$/);
  });

  it('to give a record that a method can replay is logged', async () => {
    const { service, store } = await payments();
    const record = JSON.stringify({ v: 1, kind: 'response', status: 200, headers: {}, body: '' });
    jest.spyOn(store, 'claim').mockResolvedValue({ state: 'done', record });
    expect((await failure(service.charge(never))).code).toBe('IDEMPOTENCY_RECORD_UNREADABLE');
    expect(logged(/cannot be replayed/)).toHaveLength(1);
  });
});

it('answers only once the result is saved', async () => {
  const { service, store } = await payments({ storeTimeout: '5s' });
  jest.spyOn(store, 'complete').mockImplementation(never);
  const call = track(service.charge(() => 'paid'));
  await advance(4999);
  expect(call.state).toBe('pending');
  await advance(1);
  expect(call.value).toBe('paid');
});

it('renews the lease of hung work for a day, and then lets it lapse', async () => {
  const { service, store } = await payments({ lease: '3h', ttl: '1h' });
  const renew = jest.spyOn(store, 'renew');
  track(service.charge(never));
  await advance(48 * HOUR);
  expect(renew).toHaveBeenCalledTimes(23);
});

it('refuses a store that lacks a method', async () => {
  const store = { claim: never, renew: never, complete: never } as never;
  await expect(bootService(class Empty {}, { idempotency: { store } })).rejects.toThrow('store');
});

it.each([NaN, Infinity])('refuses %d as a key', async (key) => {
  const { service } = await payments();
  expect((await failure(service.charge(never, key))).code).toBe('IDEMPOTENCY_KEY_INVALID');
});

it('warns of a call outside a request only if it needed the header', async () => {
  const { service } = await payments({ required: false });
  await service.charge(() => 'paid', null);
  await service.keyless();
  expect(logged(/outside a request/)).toEqual([expect.stringContaining('Payments.keyless')]);
});

it.each<[string, (id: number) => object, boolean]>([
  ['gRPC metadata', (id) => ({ id, getMap: never, toHttp2Headers: never }), true],
  [
    'a request',
    (id) => ({ id, headers: {}, read: never, pipe: never, on: never, emit: never }),
    true,
  ],
  ['data with a getMap of its own', (id) => ({ id, getMap: never }), false],
  ['data with a field named data', (id) => ({ id, data: 1 }), false],
  ['data that can only pipe', (id) => ({ id, pipe: never }), false],
])('compares calls by their data, given %s', async (_, extra, isSame) => {
  const { service } = await payments();
  await service.charge(() => 'paid', 'k', extra(1));
  const second = await service.charge(never, 'k', extra(2)).catch(({ code }) => code);
  expect(second).toBe(isSame ? 'paid' : 'IDEMPOTENCY_KEY_REUSED');
});
