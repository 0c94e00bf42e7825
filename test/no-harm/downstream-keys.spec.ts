import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { compose, currentCall, Fallback, Hedge, Idempotent, Retry, Timeout } from 'nestjs-ballast';
import { boot } from '../support/app.js';
import { advance, delay, track } from '../support/async.js';

const twice = { attempts: 2, backoff: () => 10 };
const FIX = /idempotencyKey\("charge"\) in .*pass that key down/;

let sent: [customer: unknown, key: string][];

class Gateway {
  @Retry(twice)
  async charge(customer: unknown, _extra?: unknown, afterwards?: { fails: boolean }) {
    sent.push([customer, currentCall().idempotencyKey('charge')]);
    if (afterwards?.fails) throw new Error('lost');
  }

  @Timeout('1s')
  async chargeAfter(ms: number, customer: number) {
    await delay(ms);
    sent.push([customer, currentCall().idempotencyKey('charge')]);
  }

  @Idempotent({ name: 'own', key: (customer: number) => customer })
  async chargeOnce(customer: number) {
    sent.push([customer, currentCall().idempotencyKey('charge')]);
  }

  @Timeout('1s')
  async batch(customers: number[]) {
    for (const customer of customers) await this.charge(customer);
  }
}

let gateway: Gateway;

/** Runs `body` under these decorators, and gives its outcome once everything has ended. */
async function under(decorators: MethodDecorator[], body: (attempt: number) => unknown) {
  class Billing {
    async run() {
      return body(currentCall().attempt);
    }
  }
  const { prototype } = Billing;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'run');
  Object.defineProperty(prototype, 'run', Reflect.decorate(decorators, prototype, 'run', plain));
  const outcome = track(new Billing().run());
  await advance(5000);
  return outcome;
}

/** The first attempt fails after `body`. */
const retried = (body: (attempt: number) => unknown, ...others: MethodDecorator[]) =>
  under([Retry(twice), ...others], async (attempt) => {
    await body(attempt);
    if (attempt === 1) throw new Error('down');
  });
const idempotent = () => Idempotent({ name: 'bill', key: () => 'june' });
const chargeAll = (customers: unknown[]) => Promise.all(customers.map((it) => gateway.charge(it)));
/** Each key as a letter, in order of appearance. */
const pattern = () => {
  const keys = [...new Set(sent.map(([, key]) => key))];
  return sent.map(([customer, key]) => `${customer}${'abcdefgh'[keys.indexOf(key)]}`).join(' ');
};

beforeEach(() => {
  jest.useFakeTimers();
  sent = [];
  gateway = new Gateway();
});

describe('below a caller that cannot repeat', () => {
  it.each([[Timeout('1s')], [Retry(1)]])('each call has its own key', async (decorator) => {
    await under([decorator], () => chargeAll([1, 2, 3, 3]));
    expect(pattern()).toBe('1a 2b 3c 3d');
  });

  it('a call keeps its key in its own attempts', async () => {
    await under([Timeout('1s')], () => gateway.charge(1, 0, { fails: true }));
    expect(pattern()).toBe('1a 1a');
  });
});

describe('below a retry', () => {
  it('each call has its own key in every attempt, in whatever order', async () => {
    const outcome = await retried((attempt) => chargeAll(attempt === 1 ? [1, 2, 2] : [2, 1, 2, 3]));
    expect([outcome.state, pattern()]).toEqual(['resolved', '1a 2b 2c 2b 1a 2c 3d']);
  });

  it('that holds through the methods between', async () => {
    await retried(() => Promise.all([gateway.batch([1, 2]), gateway.batch([1])]));
    expect(pattern()).toBe('1a 1b 2c 1a 1b 2c');
  });

  it('the clock, a signal and a transaction among the arguments make no other call', async () => {
    class Transaction {
      id = Math.random();
      commit() {}
      rollback() {}
    }
    const extras = [
      () => ({ at: new Date(), ms: Date.now(), iso: new Date().toISOString() }),
      () => currentCall().signal,
      () => new Transaction(),
    ];
    await retried(() => Promise.all(extras.map((extra, index) => gateway.charge(index, extra()))));
    expect(pattern()).toBe('0a 1b 2c 0a 1b 2c');
  });

  it('a call that may be an earlier one with other arguments is refused', async () => {
    const outcome = await retried((attempt) => gateway.charge(attempt));
    expect([outcome.error.message, pattern()]).toEqual([expect.stringMatching(FIX), '1a']);
  });

  it('a call that is retried by hand keeps its key', async () => {
    await under([Retry(twice)], async () => {
      const afterwards = { fails: true };
      await gateway.charge(1, 0, afterwards).catch(() => undefined);
      await gateway.charge(1, 0, afterwards).catch(() => undefined);
    });
    expect(pattern()).toBe('1a 1a 1a 1a');
  });

  it('a call that outlives its attempt has the key of the next attempt', async () => {
    await under([Retry(twice)], async (attempt) => {
      const straggler = delay(5).then(() => gateway.chargeAfter(50, 1));
      if (attempt === 1) throw new Error('down');
      await straggler;
    });
    expect(pattern()).toBe('1a 1a');
  });

  it('two instances are told apart', async () => {
    const both = [new Gateway(), new Gateway()];
    await retried((attempt) =>
      Promise.all((attempt === 1 ? both : both.toReversed()).map((it) => it.charge(1))),
    );
    expect(pattern()).toBe('1a 1b 1b 1a');
  });

  it('a second closure is refused, since only its order would tell it from the first', async () => {
    const charge = (customer: number) =>
      compose().execute((call) => sent.push([customer, call.idempotencyKey('charge')]));
    const outcome = await retried(() => Promise.all([1, 2].map(charge)));
    expect([outcome.error.message, pattern()]).toEqual([expect.stringMatching(FIX), '1a']);
  });

  class Customer {
    readonly #id: number;
    constructor(id: number) {
      this.#id = id;
    }
    toString() {
      return String(this.#id);
    }
  }
  const form = (id: number) => {
    const data = new FormData();
    data.set('customer', String(id));
    return data;
  };

  it.each([
    ['#private fields', (id: number) => new Customer(id)],
    ['a form', form],
    ['a Blob', (id: number) => new Blob([String(id)])],
  ])('arguments that differ only in %s never share a key', async (_name, customer) => {
    const outcome = await retried((attempt) => gateway.charge(customer(attempt)));
    expect([outcome.error.message, sent.length]).toEqual([expect.stringMatching(FIX), 1]);
  });

  it('one such object, or an equal form, keeps its key', async () => {
    const customer = new Customer(1);
    await retried(() => chargeAll([customer, form(2)]));
    expect(pattern().replaceAll('[object FormData]', 'form ')).toBe('1a form b 1a form b');
  });

  it('a branch that outlives the last attempt has the key of the first', async () => {
    const pay = () => delay(5).then(() => gateway.charge(1));
    await under([Retry(twice)], () => Promise.all([pay(), Promise.reject(new Error('down'))]));
    expect(pattern()).toBe('1a 1a');
  });

  it("a fallback's own call gets a key", async () => {
    const backup = Fallback(() => gateway.charge(2));
    await under([backup, Retry(twice)], () => gateway.charge(1, 0, { fails: true }));
    expect(pattern()).toBe('1a 1a 2b');
  });
});

it('below a hedge, both attempts have the same keys', async () => {
  await under([Hedge(10)], () => chargeAll([1, 2]).then(() => delay(100)));
  expect(pattern()).toBe('1a 2b 1a 2b');
});

describe('below @Idempotent', () => {
  it('a nested call has the key of the step, in every attempt and process', async () => {
    await retried(() => gateway.batch([1]), idempotent());
    await under([idempotent()], () => sent.push([1, currentCall().idempotencyKey('charge')]));
    expect(sent).toEqual(Array(3).fill([1, 'c4ec94d495fcda1086d6e6a7b9abb694']));
  });

  it.each([
    ['another customer', () => gateway.batch([1, 2])],
    ['the same customer', () => gateway.batch([1, 1])],
    ['a concurrent one', () => chargeAll([1, 2])],
    [
      "one after the method's own",
      () => sent.push([1, currentCall().idempotencyKey('charge')]) && gateway.charge(2),
    ],
  ])('a second call, for %s, is refused before it is sent', async (_name, body) => {
    const outcome = await under([idempotent()], body);
    expect([outcome.error.message, pattern()]).toEqual([expect.stringMatching(FIX), '1a']);
  });

  it('a branch that outlives a failed run has the key of the rerun', async () => {
    const pay = () => delay(5).then(() => gateway.charge(1));
    const failing = [Promise.reject(new Error('down'))];
    class Billing {
      @Idempotent({ key: () => 'june' })
      async run() {
        await Promise.all([pay(), failing.pop()]);
      }
    }
    const billing = new Billing();
    for (let run = 0; run < 2; run++) {
      track(billing.run());
      await advance(100);
    }
    expect(pattern()).toBe('1a 1a');
  });

  it('after a refusal, no rerun can give the key to the call that was refused', async () => {
    class Billing {
      @Idempotent({ key: () => 'june' })
      async run() {
        for (const id of [1, 2].slice(sent.length)) await gateway.charge(id);
      }
    }
    const billing = new Billing();
    await expect(billing.run()).rejects.toThrow(FIX);
    await expect(billing.run()).rejects.toMatchObject({
      detail: expect.stringContaining('it was refused a downstream key'),
    });
    expect(pattern()).toBe('1a');
  });

  it('the fix that the error names works', async () => {
    await retried(async () => {
      for (const id of [1, 2]) sent.push([id, currentCall().idempotencyKey(`charge:${id}`)]);
      for (const id of [3, 4]) await gateway.chargeOnce(id);
    }, idempotent());
    expect(pattern()).toBe('1a 2b 3c 4d 1a 2b');
  });
});

it('two classes of one name must name their keys', async () => {
  const define = (name?: string) => {
    class Payments {
      @Idempotent({ name, key: () => 'k' })
      async pay() {}
    }
    return Payments;
  };
  jest.useRealTimers();
  await expect(boot({ providers: [define(), define()] })).rejects.toThrow("'Payments.pay#2' here");
  await boot({ providers: [define('Payments.pay'), define('Payments.pay#2')] });
});
