import { HttpStatus, Injectable } from '@nestjs/common';
import { currentCall, Fallback, Idempotent, Resilience } from 'nestjs-ballast';
import { BackendClient, BackendError } from '../backends/backend.client.js';
import type { Payment, Purchase } from '../orders/order.js';
import { WarehouseService } from './warehouse.service.js';

const DECLINED: number = HttpStatus.PAYMENT_REQUIRED;

@Injectable()
export class PaymentsService {
  constructor(
    private readonly backends: BackendClient,
    private readonly warehouse: WarehouseService,
  ) {}

  /** Safe to call again. Duplicates share one result, and the fallback is never stored as it. */
  @Fallback({ value: { status: 'pending' } }, { label: 'payment-pending' })
  @Idempotent({
    // The gateway's key derives from this name, so it must outlive a rename of the method.
    name: 'charge-order',
    key: ({ orderId }: Purchase) => orderId,
    fingerprint: ({ amount, card }: Purchase) => [amount, card],
  })
  @Resilience('gateway')
  async charge(purchase: Purchase): Promise<Payment> {
    // A retry, or the settlement of a pending order on any instance, resumes after the last step.
    const { step } = currentCall();
    const { warehouse } = this;
    const reservation = await step('reserve', (key) => warehouse.reserve(purchase.orderId, key));
    const payment = await step('charge', (key) => this.chargeCard(purchase, key));
    if (payment.status === 'paid') await step('ship', (key) => warehouse.ship(reservation, key));
    else await step('cancel', (key) => warehouse.cancel(reservation, key));
    return payment;
  }

  /** A timeout does not say whether the card was charged. By `key`, the gateway knows a repeat. */
  private async chargeCard({ orderId, amount, card }: Purchase, key: string): Promise<Payment> {
    const body = { orderId, amount, card };
    try {
      const { id } = await this.backends.post<{ id: string }>('gateway', '/charges', body, key);
      return { status: 'paid', chargeId: id };
    } catch (error) {
      const declined = error instanceof BackendError && error.response.status === DECLINED;
      if (declined) return { status: 'declined' };
      throw error;
    }
  }
}
