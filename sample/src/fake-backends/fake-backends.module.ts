import { Module } from '@nestjs/common';
import { BACKEND_URLS } from '../backends/backend-urls.js';
import { FakeBackendsController } from './fake-backends.controller.js';
import { FakeBackendsService } from './fake-backends.service.js';

/** For development and tests. It is left out once the real backends' URLs are set. */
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
export class FakeBackendsModule {}
