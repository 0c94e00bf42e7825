import { expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  afterCommit,
  currentCall,
  Fallback,
  Idempotent,
  Resilience,
  Retry,
  Signal,
} from 'nestjs-ballast';
import { currentTransaction } from 'nestjs-ballast/postgres';
import { passThrough, resilienceTestKit } from 'nestjs-ballast/testing';
import { bootService } from '../support/app.js';
import { failure } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

@Injectable()
class Orders {
  @Fallback({ value: 'fallback' })
  @Retry(3)
  @Resilience('payments')
  async find(work: (signal: AbortSignal) => unknown, @Signal() signal?: AbortSignal) {
    return work(signal!);
  }

  @Idempotent({ key: () => 1, transactional: true })
  async place(mail: () => unknown) {
    const id = await currentCall().step('charge', (key) => key.length);
    await currentTransaction().query('INSERT', [id]);
    afterCommit(mail);
  }
}

it('passes through in a module that has only providers, until it is restored', async () => {
  const orders = (await Test.createTestingModule({ providers: [Orders] }).compile()).get(Orders);
  const restore = passThrough();
  afterTest(restore);
  const work = jest.fn(() => Promise.reject(new Error('down')));
  await expect(orders.find(work)).rejects.toThrow('down');
  expect(work.mock.calls).toEqual([[expect.any(AbortSignal)]]);
  restore();
  await expect(orders.find(work)).rejects.toThrow('passThrough()');
});

it('runs a transactional method with steps on a mock', async () => {
  const [query, mail] = [jest.fn(), jest.fn()];
  afterTest(passThrough());
  await expect(new Orders().place(mail)).rejects.toThrow('Give it a mock');
  const restore = passThrough({ transaction: { query } });
  await new Orders().place(mail).finally(restore);
  expect([query.mock.calls, mail.mock.calls]).toEqual([[['INSERT', [32]]], [[]]]);
});

it('the kit fails the store, so that the method does not run', async () => {
  @Injectable()
  class Payments {
    runs = 0;

    @Idempotent({ key: () => 1 })
    async pay() {
      return ++this.runs;
    }
  }
  const { app, service } = await bootService(Payments);
  const outage = resilienceTestKit(app).failStore();
  expect([(await failure(service.pay())).code, service.runs]).toEqual([
    'IDEMPOTENCY_STORE_UNAVAILABLE',
    0,
  ]);
  outage.heal();
  expect([await service.pay(), await service.pay()]).toEqual([1, 1]);
});
