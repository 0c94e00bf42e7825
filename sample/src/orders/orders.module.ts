import { Module } from '@nestjs/common';
import { StorageModule } from '../storage/storage.module.js';
import { StorageService } from '../storage/storage.service.js';
import { MemoryOrdersRepository } from './memory-orders.repository.js';
import { OrdersRepository } from './orders.repository.js';
import { OrdersService } from './orders.service.js';
import { PostgresOrdersRepository } from './postgres-orders.repository.js';
import { RedisOrdersRepository } from './redis-orders.repository.js';

function createRepository({ postgres, redis }: StorageService): OrdersRepository {
  if (postgres) return new PostgresOrdersRepository(postgres);
  return redis ? new RedisOrdersRepository(redis) : new MemoryOrdersRepository();
}

@Module({
  imports: [StorageModule],
  providers: [
    OrdersService,
    { provide: OrdersRepository, inject: [StorageService], useFactory: createRepository },
  ],
  exports: [OrdersService],
})
export class OrdersModule {}
