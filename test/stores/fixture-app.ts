import { Body, ConflictException, Controller, Header, Injectable, Post } from '@nestjs/common';
import { type IdempotencyStore, Idempotent } from 'nestjs-ballast';
import { serve } from '../support/app.js';
import { failure } from '../support/async.js';

// The fixtures are what this application stored. Add to it; change nothing that is here.

export class Receipt {
  id = 2n ** 70n;
  at = new Date('2026-01-02T03:04:05.678Z');
  signature = Buffer.from([0, 255, 10]);
  lines = new Map([['tea', new Set([1.5, -0])]]);
  note = 'é 日本 🙂';
  refund = undefined;
}

/** Makes one call of each kind, and gives the answers and how many of them ran. */
export async function makeEveryKindOfCall(store: IdempotencyStore) {
  let runs = 0;
  const key = (order: { id: string }) => order.id;

  @Injectable()
  class Payments {
    @Idempotent({ name: 'charge', key, types: [Receipt] })
    async charge(_order: object) {
      runs++;
      return new Receipt();
    }

    @Idempotent({ name: 'decline', key, fingerprint: false })
    async decline(_order: object) {
      runs++;
      throw new ConflictException('Card declined');
    }

    @Idempotent({ name: 'cut-off', key, onUnknown: 'refuse' })
    async cutOff(_order: object) {
      runs++;
      throw Object.assign(new Error('reset'), { code: 'ECONNRESET' });
    }
  }

  @Controller()
  class Orders {
    @Post('orders')
    @Header('Location', '/orders/1')
    @Idempotent({ name: 'orders', scope: () => 'customer-1' })
    create(@Body() order: object) {
      runs++;
      return order;
    }
  }

  const { app, post } = await serve(
    'express',
    { providers: [Payments], controllers: [Orders] },
    { idempotency: { store, ttl: '99y', storeTimeout: '20s' } },
  );
  const payments = app.get(Payments);
  const order = { id: 'order-1', amount: 1999 };
  const response = await post('/orders', order, { 'idempotency-key': 'key-1' });
  return {
    response: [response.status, response.headers.get('location'), await response.text()],
    receipt: await payments.charge(order),
    declined: await failure(payments.decline(order)),
    cutOff: await failure(payments.cutOff(order)),
    runs,
  };
}
