import { HttpStatus, Injectable } from '@nestjs/common';
import { currentCall, Fallback, Idempotent, Resilience } from 'nestjs-ballast';
import { BackendClient, BackendError } from '../backends/backend.client.js';
import type { Payment, Purchase } from '../orders/order.js';

const DECLINED: number = HttpStatus.PAYMENT_REQUIRED;

@Injectable()
export class PaymentsService {
  constructor(private readonly backends: BackendClient) {}

  /** Safe to call again. Duplicates share one result, and the fallback is never stored as it. */
  @Fallback({ value: { status: 'pending' } }, { label: 'payment-pending' })
  @Idempotent({
    // The gateway's key derives from this name, so it must outlive a rename of the method.
    name: 'charge-order',
    key: ({ orderId }: Purchase) => orderId,
    fingerprint: ({ amount, card }: Purchase) => [amount, card],
  })
  @Resilience('gateway')
  async charge({ orderId, amount, card }: Purchase): Promise<Payment> {
    // A timeout does not say whether the card was charged. This key is the same in every attempt,
    // now or at settlement, so the gateway can answer a repeat with the charge it already made.
    const key = currentCall().idempotencyKey('charge');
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
