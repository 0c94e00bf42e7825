import type { ServerResponse } from 'node:http';
import {
  Body,
  Controller,
  Get,
  HttpStatus,
  NotFoundException,
  Param,
  Post,
  Res,
} from '@nestjs/common';
import {
  type Order,
  orderIdSchema,
  type Payment,
  type Purchase,
  purchaseSchema,
} from '../orders/order.js';
import { OrdersService } from '../orders/orders.service.js';
import { CheckoutService } from './checkout.service.js';

type Receipt = Omit<Purchase, 'card'> & Payment & { message: string };

const ANSWERS = {
  paid: { code: HttpStatus.CREATED, message: 'payment received' },
  pending: { code: HttpStatus.ACCEPTED, message: 'payment pending' },
  declined: { code: HttpStatus.PAYMENT_REQUIRED, message: 'card declined' },
};

function receiptFor({ orderId, amount, payment }: Order): Receipt {
  return { orderId, amount, ...payment, message: ANSWERS[payment.status].message };
}

@Controller()
export class CheckoutController {
  constructor(
    private readonly checkout: CheckoutService,
    private readonly orders: OrdersService,
  ) {}

  @Post('checkout')
  async checkOut(
    // A real shop works out the amount from its own prices, and never takes it from the client.
    @Body({ schema: purchaseSchema }) purchase: Purchase,
    @Res({ passthrough: true }) response: ServerResponse,
  ): Promise<Receipt> {
    const receipt = receiptFor(await this.checkout.checkOut(purchase));
    response.statusCode = ANSWERS[receipt.status].code;
    response.setHeader('Location', `/orders/${receipt.orderId}`);
    return receipt;
  }

  @Get('orders/:orderId')
  async order(@Param('orderId', { schema: orderIdSchema }) orderId: string): Promise<Receipt> {
    const order = await this.orders.find(orderId);
    if (!order) throw new NotFoundException('There is no such order');
    return receiptFor(order);
  }
}
