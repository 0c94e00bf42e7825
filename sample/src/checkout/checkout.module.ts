import { Module } from '@nestjs/common';
import { BackendsModule } from '../backends/backends.module.js';
import { CheckoutController } from './checkout.controller.js';
import { CheckoutService } from './checkout.service.js';
import { OrdersRepository } from './orders.repository.js';
import { PaymentsService } from './payments.service.js';

@Module({
  imports: [BackendsModule],
  controllers: [CheckoutController],
  providers: [CheckoutService, OrdersRepository, PaymentsService],
})
export class CheckoutModule {}
