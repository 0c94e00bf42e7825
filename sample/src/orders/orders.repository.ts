import type { Order, Payment, Purchase } from './order.js';

/** Where orders are kept. The pending ones also form a queue. */
export abstract class OrdersRepository {
  abstract find(orderId: string): Promise<Order | undefined>;

  /** Adds a pending order, unless there is one with this id. */
  abstract add(purchase: Purchase): Promise<void>;

  /**
   * Paid and declined are final: a slower duplicate cannot make the order pending again. One that
   * stays pending goes to the back of the queue, so that it holds up no other.
   */
  abstract record(orderId: string, payment: Payment): Promise<void>;

  abstract countPending(): Promise<number>;

  /** The id at the front of the queue. */
  abstract nextPending(): Promise<string | undefined>;
}
