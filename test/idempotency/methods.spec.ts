import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import {
  applyDecorators,
  Controller,
  Injectable,
  NotFoundException,
  Post,
  ServiceUnavailableException,
} from '@nestjs/common';
import {
  type Call,
  CircuitBreaker,
  CircuitOpenError,
  currentCall,
  Fallback,
  IdempotencyError,
  Idempotent,
  type IdempotentOptions,
  MemoryIdempotencyStore,
  type Next,
  Resilience,
  permanent,
  Retry,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import {
  concat,
  finalize,
  firstValueFrom,
  NEVER,
  Observable,
  of,
  range,
  throwError,
  toArray,
} from 'rxjs';
import { bootService } from '../support/app.js';
import { advance, deferred, delay, failure, never, track } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { connectionLost } from './ledger-store.js';

interface Setup extends IdempotentOptions {
  decorators?: any[];
  store?: MemoryIdempotencyStore;
  module?: object;
}

/** One process. Give two of them one store, and they are two instances of a service. */
async function instance(body: (run: number, ...args: any[]) => unknown, setup: Setup = {}) {
  const { decorators = [], store = new MemoryIdempotencyStore(), module, ...options } = setup;
  const runs: { recovered: boolean; key: string }[] = [];
  @Injectable()
  class Payments {
    @applyDecorators(...decorators)
    @Idempotent({ key: (id) => id, ...options })
    async charge(_id: unknown, ...args: unknown[]): Promise<any> {
      const { recovered, idempotencyKey } = currentCall();
      return body(runs.push({ recovered, key: idempotencyKey('charge') }), ...args);
    }
  }
  jest.useRealTimers();
  const booted = await bootService(Payments, { idempotency: { store }, ...module });
  jest.useFakeTimers();
  const charge = (id: unknown = 'a', ...args: unknown[]) => booted.service.charge(id, ...args);
  return { ...booted, charge, runs, store };
}

const count = (run: number) => run;
const failOnce = (error: unknown) => (run: number) => (run === 1 ? Promise.reject(error) : run);
const codeOf = async (call: Promise<unknown>) =>
  (await failure(call)).code.replace('IDEMPOTENCY_', '');
const retries = Retry({ attempts: 3, backoff: () => 0 });

describe('keys', () => {
  it('runs once for each key, whether it is text or a number', async () => {
    const { charge, events } = await instance(count, { fingerprint: false });
    expect([await charge(1), await charge('1'), await charge(1n), await charge(0)]).toEqual([
      1, 1, 1, 2,
    ]);
    const replay = {
      type: 'idempotent-replay',
      policy: 'Payments.charge',
      method: 'Payments.charge',
    };
    expect(events).toEqual([replay, replay]);
  });

  it('refuses a call without a usable key', async () => {
    const { charge, runs } = await instance(count);
    for (const key of [null, '']) expect(await codeOf(charge(key))).toBe('KEY_REQUIRED');
    for (const key of [{}, NaN, Promise.resolve('a')])
      expect(await codeOf(charge(key))).toBe('KEY_INVALID');
    expect(runs).toEqual([]);
  });

  it('runs each call without a key where none is required', async () => {
    const { charge } = await instance(count, { required: false });
    expect([await charge(null), await charge(null)]).toEqual([1, 2]);
  });

  it('shares keys within a namespace only', async () => {
    const { charge, store } = await instance(() => 'old', { name: 'charge' });
    const renamed = await instance(() => 'new', { name: 'charge', store });
    const other = await instance(() => 'other', { name: 'refund', store });
    expect([await charge(), await renamed.charge(), await other.charge()]).toEqual([
      'old',
      'old',
      'other',
    ]);
  });

  it('forgets a result after its ttl', async () => {
    const { charge } = await instance(count, { ttl: '1h' });
    await charge();
    await advance(3_599_000);
    expect(await charge()).toBe(1);
    await advance(2000);
    expect(await charge()).toBe(2);
  });

  it('warns that a route called outside a request has no key', async () => {
    @Controller()
    class Orders {
      @Post() @Idempotent() async create() {}
    }
    await new Orders().create();
    expect(logged(/Orders.create was called outside a request/)).toHaveLength(1);
  });
});

describe('fingerprints', () => {
  it.each<[unknown, unknown]>([
    [{ amount: 1 }, { amount: '1' }],
    [
      [1, 2],
      [2, 1],
    ],
    [new Map([['a', 1]]), new Map([['a', 2]])],
    [new Set([1]), new Set([2])],
    [Buffer.from('a'), Buffer.from('b')],
    [new Date(1), new Date(2)],
    [2n ** 70n, 2n ** 70n + 1n],
    [NaN, null],
    [1, 2].map((n) => Object.assign(new EventEmitter(), { toJSON: () => n })) as [unknown, unknown],
  ])('tell arguments apart (%#)', async (one, other) => {
    const { charge } = await instance(count);
    await charge('a', one);
    expect(await codeOf(charge('a', other))).toBe('KEY_REUSED');
    expect(await charge('a', one)).toBe(1);
  });

  it('leave out property order, signals, contexts and what differs between deliveries', async () => {
    const { charge } = await instance(count, { key: () => 'a' });
    const deliver = (data: object, n: number) =>
      charge(
        { data, attemptsMade: n, token: `t${n}`, moveToFailed() {}, toJSON: () => n },
        `t${n}`,
        { offset: n, getArgByIndex() {} },
        ...(n > 1 ? [new AbortController().signal] : []),
      );
    expect([await deliver({ a: 1, b: 2 }, 1), await deliver({ b: 2, a: 1 }, 2)]).toEqual([1, 1]);
    expect(await codeOf(deliver({ a: 2 }, 1))).toBe('KEY_REUSED');
  });

  it('are taken once, before the method can change its arguments', async () => {
    const fingerprint = jest.fn((_id: string, order: object) => order);
    const { charge } = await instance((run, order) => (order.paid = run), { fingerprint });
    expect([await charge('a', {}), await charge('a', {})]).toEqual([1, 1]);
    expect(fingerprint).toHaveBeenCalledTimes(2);
  });

  it('must be given for a file that cannot be read, and be synchronous', async () => {
    const { charge, runs } = await instance(count);
    for (const file of [Readable.from('a'), new Blob(['a'])]) {
      await expect(charge('a', file)).rejects.toThrow('Give @Idempotent a `fingerprint`');
    }
    expect(runs).toEqual([]);
    const late = await instance(count, { fingerprint: async () => 1 });
    await expect(late.charge()).rejects.toThrow('synchronously');
  });
});

describe('duplicates', () => {
  it('wait for the result, and wake as soon as it is there', async () => {
    const { charge, runs } = await instance(() => delay(5003).then(() => 'paid'));
    const calls = Array.from({ length: 20 }, () => track(charge()));
    await advance(5003);
    expect(calls.map((call) => call.value)).toEqual(Array(20).fill('paid'));
    expect([runs.length, jest.getTimerCount()]).toEqual([1, 0]);
  });

  it('get the result from another instance', async () => {
    const one = await instance(() => delay(5000).then(() => 'one'));
    const two = await instance(() => 'two', { store: one.store });
    const calls = [track(one.charge()), track(two.charge())];
    await advance(5500);
    expect(calls.map((call) => call.value)).toEqual(['one', 'one']);
  });

  it('give up after 30 s', async () => {
    const { charge } = await instance(never);
    track(charge());
    const duplicate = track(charge());
    await advance(29_999);
    expect(duplicate.state).toBe('pending');
    await advance(1);
    expect(duplicate.error.code).toBe('IDEMPOTENCY_KEY_IN_USE');
  });

  it('stop waiting at their deadline', async () => {
    const { charge } = await instance(never, { decorators: [Timeout({ total: '1s' })] });
    track(charge());
    const duplicate = track(charge());
    await advance(1000);
    expect(duplicate.error).toMatchObject({ code: 'TIMEOUT', started: false });
  });

  it('run, one of them, when the first fails', async () => {
    const { charge } = await instance(failOnce(new ServiceUnavailableException()));
    const calls = [track(charge()), track(charge()), track(charge())];
    await advance(1000);
    expect(calls.map((call) => call.value)).toEqual([undefined, 2, 2]);
  });
});

describe('leases', () => {
  /** An owner whose renewals never arrive, as if its process had died or frozen. */
  async function deadOwner(setup: Setup = {}) {
    const gate = deferred<string>();
    const made = await instance((run) => (run === 1 ? gate.promise : run), {
      lease: '1s',
      wait: 0,
      ...setup,
    });
    const renew = jest.spyOn(made.store, 'renew').mockImplementation(never);
    const first = track(made.charge());
    await advance(500);
    expect(await codeOf(made.charge())).toBe('KEY_IN_USE');
    await advance(1500);
    renew.mockRestore();
    return { ...made, gate, first };
  }

  it("reruns a dead owner's key, as recovered and with the same downstream key", async () => {
    const { charge, runs, events } = await deadOwner();
    expect(await charge()).toBe(2);
    expect(runs[1]).toEqual({ recovered: true, key: runs[0]!.key });
    expect(events.filter((it) => it.type === 'idempotent-recovered')).toHaveLength(1);
  });

  it('refuses it under refuse, until the owner turns up with its result', async () => {
    const { charge, gate } = await deadOwner({ onUnknown: 'refuse' });
    expect(await codeOf(charge())).toBe('OUTCOME_UNKNOWN');
    gate.resolve('late');
    await advance();
    expect(await charge()).toBe('late');
  });

  it("keeps a live owner's key past the lease", async () => {
    const { charge } = await instance((run) => delay(5000).then(() => run), {
      lease: '1s',
      wait: 0,
    });
    const first = track(charge());
    await advance(4900);
    expect(await codeOf(charge())).toBe('KEY_IN_USE');
    await advance(100);
    expect([first.value, await charge()]).toEqual([1, 1]);
  });

  it.each([undefined, new NotFoundException(), new Error('failed'), connectionLost()])(
    "lets the new owner's record stand when the old one ends in %s",
    async (error) => {
      const { charge, gate, first } = await deadOwner();
      await charge();
      if (error) gate.reject(error);
      else gate.resolve('stale');
      await advance(1000);
      expect(first.state).not.toBe('pending');
      expect(await charge()).toBe(2);
    },
  );

  it('does not retry once it has learnt that the key is lost', async () => {
    const { charge, gate, first, runs } = await deadOwner({ decorators: [retries] });
    await charge();
    await advance(1000);
    gate.reject(connectionLost());
    await advance();
    expect([first.state, runs.length]).toEqual(['rejected', 2]);
  });
});

describe('timeouts', () => {
  it('keep the claim for work that is still running, and store its late success', async () => {
    const { charge } = await instance((run) => delay(90_000).then(() => run), {
      decorators: [Timeout('1s')],
      wait: 0,
    });
    const first = track(charge());
    await advance(80_000);
    expect([first.error.code, await codeOf(charge())]).toEqual(['TIMEOUT', 'KEY_IN_USE']);
    await advance(10_000);
    expect(await charge()).toBe(1);
  });

  it('give a retry the late success of the attempt before it', async () => {
    const { charge, runs } = await instance((run) => delay(1500).then(() => run), {
      decorators: [retries, Timeout('1s')],
    });
    const call = track(charge());
    await advance(1500);
    expect([call.value, runs.length]).toEqual([1, 1]);
  });

  it('start a retry only when the attempt before it has failed, as recovered', async () => {
    const { charge, runs } = await instance(
      (run) => (run > 1 ? run : delay(1500).then(() => Promise.reject(new Error('late')))),
      { decorators: [retries, Timeout('1s')] },
    );
    const call = track(charge());
    await advance(1499);
    expect(runs).toHaveLength(1);
    await advance(1);
    expect([call.value, runs[1]!.recovered]).toEqual([2, true]);
  });

  it('leave the outcome unknown when the caller cancels', async () => {
    class Payments {
      @Idempotent({ key: () => 'a', onUnknown: 'refuse' })
      async charge(@Signal() signal?: AbortSignal) {
        await new Promise((_, reject) =>
          signal!.addEventListener('abort', () => reject(new Error('stopped'))),
        );
      }
    }
    jest.useFakeTimers();
    const [payments, caller] = [new Payments(), new AbortController()];
    track(payments.charge(caller.signal));
    await advance();
    caller.abort();
    await advance();
    expect(await codeOf(payments.charge())).toBe('OUTCOME_UNKNOWN');
  });
});

describe('failures', () => {
  it('replays a permanent HttpException', async () => {
    const error = new NotFoundException({ order: 7 });
    const { charge } = await instance(failOnce(error));
    expect(await failure(charge())).toBe(error);
    const replayed = await failure(charge());
    expect(replayed).toBeInstanceOf(NotFoundException);
    expect([replayed.getStatus(), replayed.getResponse()]).toEqual([404, { order: 7 }]);
  });

  it.each([
    new ServiceUnavailableException(),
    permanent(new Error('no')),
    { status: 404 },
    { code: 'ECONNREFUSED' },
  ])('frees the key and its fingerprint after %s', async (error) => {
    const { charge, runs } = await instance(failOnce(error), { onUnknown: 'refuse' });
    expect(await failure(charge('a', 1))).toBe(error);
    expect([await charge('a', 2), runs[1]!.recovered]).toEqual([2, false]);
  });

  it('reruns as recovered after a lost connection, however many known failures follow', async () => {
    const errors = [connectionLost(), new ServiceUnavailableException()];
    const { charge, runs } = await instance((run) =>
      run < 3 ? Promise.reject(errors[run - 1]) : run,
    );
    await failure(charge());
    await failure(charge());
    await charge();
    expect(runs.map((it) => it.recovered)).toEqual([false, true, true]);
  });

  it('neither retries nor reruns after a lost connection under refuse', async () => {
    const { charge, runs } = await instance(failOnce(connectionLost()), {
      onUnknown: 'refuse',
      decorators: [retries],
    });
    await expect(charge()).rejects.toThrow('ECONNRESET');
    expect([await codeOf(charge()), runs.length]).toEqual(['OUTCOME_UNKNOWN', 1]);
  });

  it('stores what storeIf chooses, with its class', async () => {
    class Declined extends Error {
      reason = 'funds';
    }
    const { charge } = await instance(failOnce(new Declined('no')), {
      storeIf: (it) => it instanceof Declined,
    });
    await failure(charge());
    const replayed = await failure(charge());
    expect(replayed).toBeInstanceOf(Declined);
    expect(replayed).toMatchObject({ message: 'no', reason: 'funds' });
  });

  it.each([
    new IdempotencyError('KEY_REUSED', 'inner'),
    new NotFoundException('wrapped', { cause: new CircuitOpenError('inner', 1000) }),
  ])('never stores one of our errors (%#)', async (error) => {
    const { charge } = await instance(failOnce(error), { storeIf: () => true });
    await failure(charge());
    expect(await charge()).toBe(2);
  });

  it('never stores a fallback, and lets none replace a refusal', async () => {
    const { charge } = await instance(failOnce(new ServiceUnavailableException()), {
      decorators: [Fallback({ value: 'pending' })],
    });
    expect([await charge(), await charge(), await charge()]).toEqual(['pending', 2, 2]);
    expect(await codeOf(charge('a', 'other'))).toBe('KEY_REUSED');
  });
});

describe('a refusal, to the policies around it', () => {
  it.each([
    ['KEY_IN_USE', 2],
    ['STORE_UNAVAILABLE', 2],
    ['KEY_REUSED', 1],
    ['OUTCOME_UNKNOWN', 1],
    ['RECORD_UNREADABLE', 1],
  ] as const)('is %s after %i attempts, never counted or replaced', async (problem, attempts) => {
    class Checkout {
      runs = 0;
      @Fallback({ value: 'pending' })
      @Retry({ attempts: 2, backoff: () => 0 })
      @CircuitBreaker({ minimumCalls: 1 })
      async pay() {
        this.runs++;
        throw new IdempotencyError(problem, 'charge');
      }
    }
    jest.useFakeTimers();
    const checkout = new Checkout();
    for (const calls of [1, 2]) {
      const call = track(checkout.pay());
      await advance(5000);
      expect([call.error.code, checkout.runs]).toEqual([
        `IDEMPOTENCY_${problem}`,
        calls * attempts,
      ]);
    }
  });
});

describe('a failing store', () => {
  it('stops the method from running, and has a claim that lands late released', async () => {
    const { charge, store, runs, events } = await instance(count, { onUnknown: 'refuse' });
    const claim = store.claim.bind(store);
    jest.spyOn(store, 'claim').mockImplementationOnce((bid) => delay(3000).then(() => claim(bid)));
    const first = track(charge());
    await advance(1000);
    expect([first.error.code, first.error.getStatus()]).toEqual([
      'IDEMPOTENCY_STORE_UNAVAILABLE',
      503,
    ]);
    expect([runs, events[0]!.type]).toEqual([[], 'idempotency-store-failed']);
    await advance(2000);
    expect(await charge()).toBe(1);
  });

  it('has a claim released whose caller ran out of time first', async () => {
    const { charge, store } = await instance(count, {
      decorators: [Timeout({ total: 100 })],
      wait: 0,
    });
    const claim = store.claim.bind(store);
    jest.spyOn(store, 'claim').mockImplementationOnce((bid) => delay(500).then(() => claim(bid)));
    const first = track(charge());
    await advance(500);
    expect([first.error.code, await charge()]).toEqual(['TIMEOUT', 1]);
  });

  it('costs the caller nothing when only the save fails, and keeps the key until it is saved', async () => {
    const { charge, store, runs } = await instance(count, {
      decorators: [retries],
      lease: '1s',
      wait: 0,
    });
    const complete = jest.spyOn(store, 'complete').mockRejectedValue(new Error('down'));
    expect(await charge()).toBe(1);
    await advance(60_000);
    expect(await codeOf(charge())).toBe('KEY_IN_USE');
    complete.mockRestore();
    await advance(5000);
    expect([await charge(), runs.length, jest.getTimerCount()]).toEqual([1, 1, 0]);
  });

  it('returns a result whose save outlasts the deadline', async () => {
    const { charge, store } = await instance(count, { decorators: [Timeout({ total: 100 })] });
    jest.spyOn(store, 'complete').mockImplementationOnce(never);
    const call = track(charge());
    await advance(100);
    expect(call.value).toBe(1);
  });

  it('refuses new keys when full, and keeps the old', async () => {
    const { charge } = await instance(count, { store: new MemoryIdempotencyStore({ maxKeys: 1 }) });
    await charge('a');
    expect([await codeOf(charge('b')), await charge('a')]).toEqual(['STORE_UNAVAILABLE', 1]);
  });
});

describe('results', () => {
  class Receipt {
    paidAt = new Date(5);
  }

  it('replays nothing as the same success', async () => {
    const { charge, runs } = await instance(() => undefined);
    expect([await charge(), await charge(), runs.length]).toEqual([undefined, undefined, 1]);
  });

  it('replays a copy, with its class', async () => {
    const { charge } = await instance(() => new Receipt());
    (await charge()).paidAt = 'changed';
    (await charge()).paidAt = 'changed';
    expect(await charge()).toStrictEqual(new Receipt());
  });

  it('needs `types` for another process, and says so', async () => {
    const { charge, store } = await instance(() => [new Receipt()]);
    const unaware = await instance(count, { store });
    const aware = await instance(count, {
      store,
      module: { idempotency: { store, types: [Receipt] } },
    });
    await charge();
    expect(logged(/Add `types: \[Receipt\]`/)).toHaveLength(1);
    expect([await codeOf(unaware.charge()), unaware.runs]).toEqual(['RECORD_UNREADABLE', []]);
    expect(await aware.charge()).toStrictEqual([new Receipt()]);
  });

  it.each([{ callback() {} }, 'x'.repeat(200)])(
    'returns one that cannot be kept, and never reruns',
    async (result) => {
      const { charge, runs } = await instance(() => result, { maxResultBytes: 100 });
      expect(await charge()).toBe(result);
      expect([await codeOf(charge()), runs.length]).toEqual(['RECORD_UNREADABLE', 1]);
    },
  );

  it("replays what a preset's own policy made of the result", async () => {
    const wrap = { intercept: async (call: Call, next: Next) => ({ wrapped: await next(call) }) };
    const { charge } = await instance(count, {
      decorators: [Resilience('wrapping')],
      module: { presets: { wrapping: { policies: [wrap] } } },
    });
    expect([await charge(), await charge()]).toEqual([{ wrapped: 1 }, { wrapped: 1 }]);
  });
});

describe('downstream keys', () => {
  it('are the same in each attempt and below the method, and differ by step and key', async () => {
    class Gateway {
      @Timeout('1s')
      async keys() {
        return ['charge', 'email'].map(currentCall().idempotencyKey);
      }
    }
    const { charge, runs } = await instance(
      (run) => (run === 1 ? Promise.reject(connectionLost()) : new Gateway().keys()),
      { decorators: [retries] },
    );
    const [[forCharge, forEmail], [forOther]] = [await charge('a'), await charge('b')];
    expect([runs[0]!.key, runs[1]!.key]).toEqual([forCharge, forCharge]);
    expect(new Set([forCharge, forEmail, forOther]).size).toBe(3);
  });

  it('are random for each call without a key, and the same in its attempts', async () => {
    const { charge, runs } = await instance(failOnce(connectionLost()), {
      decorators: [retries],
      required: false,
    });
    await charge(null);
    await charge(null);
    expect(runs.map(({ key }) => key === runs[0]!.key)).toEqual([true, true, false]);
  });
});

describe('Observables', () => {
  function feed(source: (run: number) => Observable<unknown>) {
    class Feed {
      runs = 0;
      @Idempotent({ key: () => 'a' })
      @Retry({ attempts: 2, backoff: () => 0 })
      @Timeout('1s')
      read(): Observable<unknown> {
        return source(++this.runs);
      }
    }
    jest.useFakeTimers();
    const service = new Feed();
    return { service, all: () => firstValueFrom(service.read().pipe(toArray())) };
  }

  it.each([[[1, [2], undefined]], [[]]])('are lazy, and replay all of %j', async (values) => {
    const { service, all } = feed(() => of(...values));
    service.read();
    await advance();
    expect(service.runs).toBe(0);
    expect([await all(), await all(), service.runs]).toEqual([values, values, 1]);
  });

  it('are recorded whole although the subscriber takes one value', async () => {
    const { service, all } = feed((run) => of(run, 'end'));
    expect([await firstValueFrom(service.read()), await all()]).toEqual([1, [1, 'end']]);
  });

  it('show nothing of an attempt that failed half way', async () => {
    const { all } = feed((run) =>
      concat(of(run), run === 1 ? throwError(connectionLost) : of('end')),
    );
    expect(await all()).toEqual([2, 'end']);
  });

  it('replay a final error', async () => {
    const { service, all } = feed(() => throwError(() => new NotFoundException()));
    await failure(all());
    expect([(await failure(all())).getStatus(), service.runs]).toEqual([404, 1]);
  });

  it('are unsubscribed on timeout, and rerun as recovered', async () => {
    const closed = jest.fn();
    const { all } = feed((run) =>
      run === 1 ? concat(of(1), NEVER).pipe(finalize(closed)) : of(currentCall().recovered),
    );
    const call = track(all());
    await advance(1000);
    expect([call.value, closed.mock.calls.length]).toEqual([[true], 1]);
  });

  it('may emit 10,000 values', async () => {
    const { service, all } = feed(() => range(10_000));
    expect([(await all()).length, (await all()).length, service.runs]).toEqual([10_000, 10_000, 1]);
  });

  it('are cut off past that, not retried, and rerun as recovered', async () => {
    const closed = jest.fn();
    const { service, all } = feed((run) =>
      run === 1 ? concat(range(10_001), NEVER).pipe(finalize(closed)) : of(currentCall().recovered),
    );
    await expect(all()).rejects.toThrow('Feed.read emitted more than 10000 values');
    expect([service.runs, closed.mock.calls.length]).toEqual([1, 1]);
    expect(await all()).toEqual([true]);
  });

  it('store nothing when the subscriber leaves first', async () => {
    const { service, all } = feed((run) =>
      run === 1 ? concat(of(1), NEVER) : of(currentCall().recovered),
    );
    const subscription = service.read().subscribe();
    await advance();
    subscription.unsubscribe();
    await advance();
    expect(await all()).toEqual([true]);
  });
});

describe('boot', () => {
  const twins = [1, 2].map(() => class Receipt {});
  it.each<[object, RegExp]>([
    [{ key: undefined }, /"key" is required outside a route/],
    [{ ttl: 3600 }, /"ttl" must be a duration with a unit/],
    [{ ttl: '3600' }, /"ttl" must be a duration with a unit/],
    [{ lease: 0 }, /"lease"/],
    [{ onUnknown: 'retry' }, /"onUnknown"/],
    [{ types: ['Receipt'] }, /"types"/],
    [{ types: twins }, /two classes named Receipt/],
    [{ expires: '1h' }, /"expires" is unknown/],
  ])('refuses %j', async (options, message) => {
    const error = await failure(instance(count, options));
    expect(error.message).toMatch(message);
    expect(error.message).toContain('Payments.charge');
  });

  it('needs an explicit store in production', async () => {
    const { NODE_ENV } = process.env;
    afterTest(() => (process.env.NODE_ENV = NODE_ENV));
    process.env.NODE_ENV = 'production';
    await expect(instance(count, { module: { idempotency: {} } })).rejects.toThrow(
      /in production it needs a store/,
    );
    expect(await (await instance(count)).charge()).toBe(1);
  });
});
