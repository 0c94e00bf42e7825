import { Module } from '@nestjs/common';
import { BackendsModule } from '../backends/backends.module.js';
import { OrdersModule } from '../orders/orders.module.js';
import { CheckoutController } from './checkout.controller.js';
import { CheckoutService } from './checkout.service.js';
import { PaymentsService } from './payments.service.js';
import { WarehouseService } from './warehouse.service.js';

@Module({
  imports: [BackendsModule, OrdersModule],
  controllers: [CheckoutController],
  providers: [CheckoutService, PaymentsService, WarehouseService],
})
export class CheckoutModule {}
