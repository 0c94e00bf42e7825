import {
  Injectable,
  Logger,
  type OnApplicationBootstrap,
  type OnModuleDestroy,
} from '@nestjs/common';
import { concatMap, exhaustMap, from, interval, type Subscription, takeWhile } from 'rxjs';
import type { Order, Payment, Purchase } from './order.js';
import { OrdersRepository } from './orders.repository.js';
import { PaymentsService } from './payments.service.js';

const SETTLE_EVERY_MS = 1000;

@Injectable()
export class CheckoutService implements OnApplicationBootstrap, OnModuleDestroy {
  private readonly logger = new Logger(CheckoutService.name);
  private settlement: Subscription | undefined;

  constructor(
    private readonly orders: OrdersRepository,
    private readonly payments: PaymentsService,
  ) {}

  /** The order is recorded first, so that no charge can exist without one. */
  checkOut(purchase: Purchase): Promise<Order> {
    return this.pay(this.orders.place(purchase));
  }

  /** Settles pending orders one by one. A round ends at the first that stays pending. */
  onApplicationBootstrap(): void {
    this.settlement = interval(SETTLE_EVERY_MS)
      .pipe(
        exhaustMap(() =>
          from(this.orders.listPending()).pipe(
            concatMap((order) => this.pay(order)),
            takeWhile(({ payment }) => payment.status !== 'pending'),
          ),
        ),
      )
      .subscribe();
  }

  onModuleDestroy(): void {
    this.settlement?.unsubscribe();
  }

  private async pay(order: Order): Promise<Order> {
    if (order.payment.status !== 'pending') return order;
    const payment = await this.payments.charge(order).catch((error: unknown): Payment => {
      // No fallback hides a failed store or a refused request. But the order stands and may yet be
      // charged, so the customer must not be told that it failed.
      this.logger.error(`Order ${order.orderId} stays pending: ${String(error)}`);
      return { status: 'pending' };
    });
    this.orders.record(order, payment);
    return order;
  }
}
