import {
  Injectable,
  ServiceUnavailableException,
  UnprocessableEntityException,
} from '@nestjs/common';
import { ResilienceService } from 'nestjs-ballast';
import { config } from '../config.js';
import type { Order, Payment, Purchase } from './order.js';
import { OrdersRepository } from './orders.repository.js';

@Injectable()
export class OrdersService {
  constructor(
    private readonly repository: OrdersRepository,
    private readonly resilience: ResilienceService,
  ) {}

  find(orderId: string): Promise<Order | undefined> {
    return this.ask(() => this.repository.find(orderId));
  }

  /** Records a new order as pending, or returns the one that this purchase repeats. */
  async place(purchase: Purchase): Promise<Order> {
    const order = (await this.find(purchase.orderId)) ?? (await this.add(purchase));
    // @Idempotent cannot check this for us: it frees the key of a charge that surely failed.
    if (order?.amount === purchase.amount && order.card === purchase.card) return order;
    throw new UnprocessableEntityException('This order was placed with another amount or card');
  }

  record(orderId: string, payment: Payment): Promise<void> {
    return this.ask(() => this.repository.record(orderId, payment));
  }

  async nextPending(): Promise<Order | undefined> {
    const orderId = await this.ask(() => this.repository.nextPending());
    return orderId ? this.find(orderId) : undefined;
  }

  private async add(purchase: Purchase): Promise<Order | undefined> {
    if ((await this.ask(() => this.repository.countPending())) >= config.maxPendingOrders) {
      throw new ServiceUnavailableException('We cannot take more orders now; nothing was charged');
    }
    await this.ask(() => this.repository.add(purchase));
    // Another request may have added this id first.
    return this.find(purchase.orderId);
  }

  /** A preset protects a plain function as well as a method. */
  private async ask<T>(query: () => Promise<T>): Promise<T> {
    try {
      return await this.resilience.preset('orders').execute(query);
    } catch (cause) {
      const message = 'Orders are unavailable. Send the same request again.';
      throw new ServiceUnavailableException(message, { cause });
    }
  }
}
