import { Module } from '@nestjs/common';
import { config } from '../config.js';
import { FakeBackendsModule } from '../fake-backends/fake-backends.module.js';
import { BACKEND_URLS } from './backend-urls.js';
import { BackendClient } from './backend.client.js';

const { backendUrls } = config;

@Module({
  ...(backendUrls
    ? { providers: [BackendClient, { provide: BACKEND_URLS, useValue: backendUrls }] }
    : { providers: [BackendClient], imports: [FakeBackendsModule] }),
  exports: [BackendClient],
})
export class BackendsModule {}
