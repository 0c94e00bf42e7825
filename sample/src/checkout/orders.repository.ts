import {
  Injectable,
  ServiceUnavailableException,
  UnprocessableEntityException,
} from '@nestjs/common';
import { config } from '../config.js';
import type { Order, Payment, Purchase } from './order.js';

const MAX_ORDERS = 10_000;

/** Stands in for a database table: a restart loses it. When full it refuses, and never forgets. */
@Injectable()
export class OrdersRepository {
  private readonly orders = new Map<string, Order>();
  private readonly pending = new Set<Order>();

  find(orderId: string): Order | undefined {
    return this.orders.get(orderId);
  }

  /** Records a new order as pending, or returns the one that this purchase repeats. */
  place(purchase: Purchase): Order {
    const known = this.find(purchase.orderId);
    if (known) {
      // @Idempotent cannot check this for us: it frees the key of a charge that surely failed.
      if (known.amount === purchase.amount && known.card === purchase.card) return known;
      throw new UnprocessableEntityException('This order was placed with another amount or card');
    }
    if (this.pending.size >= config.maxPendingOrders || this.orders.size >= MAX_ORDERS) {
      throw new ServiceUnavailableException('We cannot take more orders now; nothing was charged');
    }
    const order: Order = { ...purchase, payment: { status: 'pending' } };
    this.orders.set(order.orderId, order);
    this.pending.add(order);
    return order;
  }

  /** Paid and declined are final: a slower duplicate cannot make the order pending again. */
  record(order: Order, payment: Payment): void {
    if (!this.pending.delete(order)) return;
    order.payment = payment;
    // To the back of the queue, so that an order that keeps failing holds up no other.
    if (payment.status === 'pending') this.pending.add(order);
  }

  listPending(): Order[] {
    return [...this.pending];
  }
}
