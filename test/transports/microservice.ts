import { Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ResilienceModule, ResilienceService } from 'nestjs-ballast';
import { serve } from '../support/app.js';
import { afterTest } from '../support/cleanup.js';
import { recordingLogger } from '../support/logs.js';

export const kinds = ['standalone', 'hybrid', 'hybrid with inherited config'] as const;
export type Kind = (typeof kinds)[number];

export async function startMicroservice(kind: Kind, metadata: ModuleMetadata, options: any) {
  if (kind !== 'standalone') {
    return serve('express', metadata, undefined, async (app) => {
      app.connectMicroservice(options, { inheritAppConfig: kind !== 'hybrid' });
      await app.startAllMicroservices();
    });
  }
  @Module({ ...metadata, imports: [ResilienceModule.forRoot()] })
  class Root {}
  const app = await NestFactory.createMicroservice(Root, {
    ...options,
    logger: recordingLogger,
    abortOnError: false,
  });
  afterTest(() => app.close());
  await app.listen();
  return { app, resilience: app.get(ResilienceService), get: undefined };
}
