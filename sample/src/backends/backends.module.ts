import { Module } from '@nestjs/common';
import { FakeBackendsModule } from '../fake-backends/fake-backends.module.js';
import { BackendClient } from './backend.client.js';

// To use real backends, delete the fake-backends folder and its import here, and add the provider
// { provide: BACKEND_URLS, useValue: { catalog: 'https://…', … } }.
@Module({ imports: [FakeBackendsModule], providers: [BackendClient], exports: [BackendClient] })
export class BackendsModule {}
