import type { Order, Payment, Purchase } from './order.js';
import { OrdersRepository } from './orders.repository.js';

const MAX_ORDERS = 10_000;

/** A restart loses it. When full it refuses, and never forgets. */
export class MemoryOrdersRepository extends OrdersRepository {
  private readonly orders = new Map<string, Order>();
  private readonly pending = new Set<string>();

  find(orderId: string): Promise<Order | undefined> {
    return Promise.resolve(this.orders.get(orderId));
  }

  add(purchase: Purchase): Promise<void> {
    if (this.orders.size >= MAX_ORDERS) return Promise.reject(new Error('Memory is full'));
    if (!this.orders.has(purchase.orderId)) {
      this.orders.set(purchase.orderId, { ...purchase, payment: { status: 'pending' } });
      this.pending.add(purchase.orderId);
    }
    return Promise.resolve();
  }

  record(orderId: string, payment: Payment): Promise<void> {
    const order = this.orders.get(orderId);
    if (order && this.pending.delete(orderId)) {
      this.orders.set(orderId, { ...order, payment });
      if (payment.status === 'pending') this.pending.add(orderId);
    }
    return Promise.resolve();
  }

  countPending(): Promise<number> {
    return Promise.resolve(this.pending.size);
  }

  nextPending(): Promise<string | undefined> {
    const [orderId] = this.pending;
    return Promise.resolve(orderId);
  }
}
