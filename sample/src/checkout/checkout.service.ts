import {
  Injectable,
  Logger,
  type OnApplicationBootstrap,
  type OnModuleDestroy,
} from '@nestjs/common';
import { exhaustMap, interval, type Subscription } from 'rxjs';
import type { Order, Payment, Purchase } from '../orders/order.js';
import { OrdersService } from '../orders/orders.service.js';
import { PaymentsService } from './payments.service.js';

const SETTLE_EVERY_MS = 1000;

@Injectable()
export class CheckoutService implements OnApplicationBootstrap, OnModuleDestroy {
  private readonly logger = new Logger(CheckoutService.name);
  private settlement: Subscription | undefined;

  constructor(
    private readonly orders: OrdersService,
    private readonly payments: PaymentsService,
  ) {}

  /** The order is recorded first, so that no charge can exist without one. */
  async checkOut(purchase: Purchase): Promise<Order> {
    const order = await this.orders.place(purchase);
    if (order.payment.status !== 'pending') return order;
    const payment = await this.charge(order);
    // The customer must hear of a charge even if we cannot record it. Settlement will catch up.
    await this.orders.record(order.orderId, payment).catch(() => undefined);
    return { ...order, payment };
  }

  onApplicationBootstrap(): void {
    // A round that cannot reach the orders leaves them to the next; the storage probe logs why.
    this.settlement = interval(SETTLE_EVERY_MS)
      .pipe(exhaustMap(() => this.settle().catch(() => undefined)))
      .subscribe();
  }

  onModuleDestroy(): void {
    this.settlement?.unsubscribe();
  }

  /** Settles pending orders until one stays pending. Every instance may: a charge is idempotent. */
  private async settle(): Promise<void> {
    while (!this.settlement?.closed) {
      const order = await this.orders.nextPending();
      if (!order) return;
      const payment = await this.charge(order);
      await this.orders.record(order.orderId, payment);
      if (payment.status === 'pending') return;
    }
  }

  private charge(order: Order): Promise<Payment> {
    return this.payments.charge(order).catch((error: unknown): Payment => {
      // No fallback hides a failed store or a refused request. But the order stands and may yet be
      // charged, so the customer must not be told that it failed.
      this.logger.error(`Order ${order.orderId} stays pending: ${String(error)}`);
      return { status: 'pending' };
    });
  }
}
