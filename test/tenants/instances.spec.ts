import { describe, expect, it } from '@jest/globals';
import { Controller, Injectable, Scope } from '@nestjs/common';
import { EventPattern } from '@nestjs/microservices';
import { Fallback, Idempotent, MemoryIdempotencyStore } from 'nestjs-ballast';
import { boot, bootService } from '../support/app.js';
import { failure } from '../support/async.js';
import { logged } from '../support/logs.js';

function twoOf(type) {
  return ['acme', 'globex'].map((provide) => ({ provide, useFactory: () => new type(provide) }));
}

describe('two instances of one class', () => {
  const accounts = (perInstance?: boolean) => {
    class Account {
      constructor(readonly label: string) {}

      @Idempotent({ key: () => 'k', perInstance })
      async charge() {
        return this.label;
      }
    }
    return twoOf(Account);
  };

  it('fail boot until they say whether they share their keys', async () => {
    await expect(boot({ providers: accounts() })).rejects.toThrow(
      /\(acme, globex\).*`perInstance`/,
    );
    const [one] = accounts();
    await boot({ providers: [one, { provide: 'alias', useExisting: 'acme' }] });
  });

  it.each([
    [true, 'globex'],
    [false, 'acme'],
  ])('with perInstance %s', async (perInstance, second) => {
    const { app } = await boot({ providers: accounts(perInstance) });
    expect([await app.get('acme').charge(), await app.get('globex').charge()]).toEqual([
      'acme',
      second,
    ]);
  });

  let isDown = false;
  class Prices {
    constructor(readonly label = 'one') {}

    @Fallback({ stale: '1h', key: () => 'k' })
    async price() {
      if (isDown) throw new Error('down');
      return this.label;
    }
  }

  it('keep their stale results apart', async () => {
    const { app } = await boot({ providers: twoOf(Prices) });
    isDown = false;
    await app.get('acme').price();
    isDown = true;
    expect([
      await app.get('acme').price(),
      (await failure(app.get('globex').price())).message,
    ]).toEqual(['acme', 'down']);
  });

  it('are one if a request-scoped provider made them alike', async () => {
    const labels = ['acme', 'acme', 'globex'];
    const provider = {
      provide: 'prices',
      scope: Scope.REQUEST,
      useFactory: () => new Prices(labels.shift()),
    };
    const { app } = await boot({ providers: [provider] });
    const price = async () => (await app.resolve('prices')).price().catch(({ message }) => message);
    isDown = false;
    await price();
    isDown = true;
    expect([await price(), await price()]).toEqual(['acme', 'down']);
  });
});

describe('two services on one store', () => {
  it('must name the keys of an event handler', async () => {
    @Controller()
    class OrdersConsumer {
      @EventPattern('placed')
      @Idempotent({ key: (event) => event.id })
      handle(_event: unknown) {}
    }
    class SharedStore extends MemoryIdempotencyStore {}
    const idempotency = { store: new SharedStore() };
    await expect(boot({ controllers: [OrdersConsumer] }, { idempotency })).rejects.toThrow(
      "previous: [{ name: 'OrdersConsumer.handle' }]",
    );
  });

  it("do not take each other's records for their own", async () => {
    @Injectable()
    class Orders {
      @Idempotent({ key: () => 'k' })
      async handle() {}
    }
    const store = new MemoryIdempotencyStore();
    const complete = store.complete.bind(store);
    store.complete = (claim, record) =>
      complete(claim, record.replace('"nestjs-ballast"', '"mailer"'));
    const { service } = await bootService(Orders, { idempotency: { store } });
    await service.handle();
    expect((await failure(service.handle())).detail).toMatch(/the service mailer has used it/);
    expect(logged(/a `name` that is this service's own/)).toHaveLength(1);
  });
});

describe('a value that cannot be read', () => {
  class Money {
    readonly #cents: number;
    constructor(cents: number) {
      this.#cents = cents;
    }
    get cents() {
      return this.#cents;
    }
  }
  class Wallet {
    isDown = false;

    @Idempotent({ key: () => 'k' })
    async pay(amount: Money) {
      return amount.cents;
    }

    @Fallback({ stale: '1h', key: (amount) => amount })
    async quote(amount: Money) {
      if (this.isDown) throw new Error('down');
      return amount.cents;
    }
  }

  it('is equal to no other', async () => {
    const { service } = await bootService(Wallet);
    expect([await service.pay(new Money(1)), await service.quote(new Money(1))]).toEqual([1, 1]);
    service.isDown = true;
    expect((await failure(service.pay(new Money(2)))).code).toBe('IDEMPOTENCY_KEY_REUSED');
    expect((await failure(service.quote(new Money(2)))).message).toBe('down');
    expect(logged(/holds a Money/)).toHaveLength(2);
  });
});
