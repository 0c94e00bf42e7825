import { expect, it, vi } from 'vitest';
import { BackendClient } from '../src/backends/backend.client.js';
import { PaymentsService } from '../src/checkout/payments.service.js';
import { WarehouseService } from '../src/checkout/warehouse.service.js';
import { config } from '../src/config.js';
import { OrdersRepository } from '../src/orders/orders.repository.js';
import { openShop } from './open-shop.js';

const paid = { status: 'paid', chargeId: 'ch_1' };

async function openCheckout() {
  const shop = await openShop();
  const checkOut = (changes = {}) =>
    shop.send('/checkout', {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ orderId: 'A1', amount: 900, card: 'tok_visa', ...changes }),
    });
  const order = async () => (await shop.send('/orders/A1')).body;
  const charges = async () => (await shop.send('/backends/gateway/charges')).body;
  return { ...shop, checkOut, order, charges };
}

it('charges once for duplicates that arrive together', async () => {
  const { kit, checkOut, charges } = await openCheckout();
  kit.delay('gateway', '100ms');
  const answer = { status: 201, body: paid };
  expect(await Promise.all([checkOut(), checkOut()])).toMatchObject([answer, answer]);
  expect(await charges()).toHaveLength(1);
});

it("charges once when the gateway's answer is lost", async () => {
  const { app, checkOut, charges } = await openCheckout();
  const backends = app.get(BackendClient);
  const post = backends.post.bind(backends);
  vi.spyOn(backends, 'post').mockImplementationOnce(async (...request) => {
    await post(...request);
    throw Object.assign(new Error('read ECONNRESET'), { code: 'ECONNRESET' });
  });
  expect(await checkOut()).toMatchObject({ status: 201, body: paid });
  expect(await charges()).toMatchObject([{ id: 'ch_1', requests: 2 }]);
});

it('resumes at shipping, and neither reserves nor charges again', async () => {
  const { app, checkOut, order, charges } = await openCheckout();
  const reserve = vi.spyOn(app.get(WarehouseService), 'reserve');
  const ship = vi.spyOn(app.get(WarehouseService), 'ship').mockRejectedValue(new Error('closed'));
  expect((await checkOut()).status).toBe(202);

  ship.mockRestore();
  await expect.poll(order).toMatchObject(paid);
  expect(reserve).toHaveBeenCalledTimes(1);
  expect(await charges()).toMatchObject([{ requests: 1 }]);
});

it.each([
  ['before', false],
  ['after', true],
])('settles a pending order when the gateway failed %s charging', async (_when, afterWork) => {
  const { kit, checkOut, order, charges } = await openCheckout();
  const outage = kit.fail('gateway', { afterWork });
  expect(await checkOut()).toMatchObject({ status: 202, degraded: 'payment-pending' });
  expect(await charges()).toHaveLength(afterWork ? 1 : 0);

  outage.heal();
  await expect.poll(order).toMatchObject(paid);
  expect(await charges()).toHaveLength(1);
});

it('gives up on a slow gateway within 5 seconds', async () => {
  const { app, kit } = await openShop();
  vi.useFakeTimers();
  kit.skipBackoff(false).delay('gateway', '1m');

  const answered = vi.fn();
  const purchase = { orderId: 'A1', amount: 900, card: 'tok_visa' };
  void app.get(PaymentsService).charge(purchase).then(answered);
  await vi.advanceTimersByTimeAsync(4000);
  expect(answered).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(1000);
  expect(answered).toHaveBeenCalledWith({ status: 'pending' });
  expect(kit.events('retry')).toHaveLength(2);
});

it('takes no more orders when too many are pending', async () => {
  const { kit, checkOut } = await openCheckout();
  vi.spyOn(config, 'maxPendingOrders', 'get').mockReturnValue(1);
  kit.fail('gateway');
  expect((await checkOut()).status).toBe(202);
  expect((await checkOut({ orderId: 'A2' })).status).toBe(503);
});

it('charges nothing that it cannot record first', async () => {
  const { kit, checkOut, charges } = await openCheckout();
  kit.fail('orders');
  expect((await checkOut()).status).toBe(503);
  expect(await charges()).toEqual([]);
});

it('reports a charge that it could not record, and records it later', async () => {
  const { app, checkOut, order, charges } = await openCheckout();
  vi.spyOn(app.get(OrdersRepository), 'record').mockRejectedValueOnce(new Error('disk full'));
  expect(await checkOut()).toMatchObject({ status: 201, body: paid });
  await expect.poll(order).toMatchObject(paid);
  expect(await charges()).toHaveLength(1);
});

it('takes a declined card as an answer, not an outage', async () => {
  const { kit, checkOut } = await openCheckout();
  expect(await checkOut({ card: 'tok_declined' })).toMatchObject({ status: 402, degraded: null });
  expect(kit.events('retry')).toEqual([]);
});
