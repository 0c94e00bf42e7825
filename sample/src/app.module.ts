import { Module, StandardSchemaValidationPipe } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { ResilienceModule } from 'nestjs-ballast';
import { CheckoutModule } from './checkout/checkout.module.js';
import { HomeModule } from './home/home.module.js';
import { OperationsModule } from './operations/operations.module.js';
import { resilience } from './resilience.config.js';
import { StorageModule } from './storage/storage.module.js';
import { StorageService } from './storage/storage.service.js';

@Module({
  imports: [
    ResilienceModule.forRootAsync({
      imports: [StorageModule],
      inject: [StorageService],
      useFactory: (storage: StorageService) => ({
        ...resilience,
        idempotency: { store: storage.createIdempotencyStore() },
      }),
    }),
    OperationsModule,
    HomeModule,
    CheckoutModule,
  ],
  providers: [{ provide: APP_PIPE, useValue: new StandardSchemaValidationPipe() }],
})
export class AppModule {}
