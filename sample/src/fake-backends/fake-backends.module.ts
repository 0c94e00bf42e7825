import { Logger, Module, type OnModuleInit } from '@nestjs/common';
import { BACKEND_URLS } from '../backends/backend-urls.js';
import { config } from '../config.js';
import { FakeBackendsController } from './fake-backends.controller.js';
import { FakeBackendsService } from './fake-backends.service.js';

/** For the demonstration only. Its routes have no guard: whoever reaches them can break the shop. */
@Module({
  controllers: [FakeBackendsController],
  providers: [
    FakeBackendsService,
    {
      provide: BACKEND_URLS,
      inject: [FakeBackendsService],
      useFactory: (backends: FakeBackendsService) => backends.start(),
    },
  ],
  exports: [BACKEND_URLS],
})
export class FakeBackendsModule implements OnModuleInit {
  onModuleInit(): void {
    if (['127.0.0.1', '::1', 'localhost'].includes(config.host)) return;
    Logger.warn(`Anyone who can reach ${config.host} can use the switches at /backends`, 'Shop');
  }
}
