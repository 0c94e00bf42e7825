import { Module } from '@nestjs/common';
import { StorageService } from './storage.service.js';

@Module({
  providers: [{ provide: StorageService, useFactory: () => StorageService.connect() }],
  exports: [StorageService],
})
export class StorageModule {}
