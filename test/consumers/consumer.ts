import { applyDecorators, Controller, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';
import { type ResilienceEvent, ResilienceModule, ResilienceService } from 'nestjs-ballast';
import { afterTest } from '../support/cleanup.js';
import { recordingLogger } from '../support/logs.js';

export const quickly = { attempts: 3, backoff: { delay: 5 } };
export const refused = () => Object.assign(new Error('refused'), { code: 'ECONNREFUSED' });
export const range = (count: number) => Array.from({ length: count }, (_, n) => n);

export interface Setup {
  /** For the handler, and for the provider's method that `below` calls. */
  decorators?: any[];
  providerDecorators?: any[];
  pattern?: any;
  listens?: (pattern: any) => MethodDecorator;
  handle?: (data: any, context: any, below: (work: () => unknown) => Promise<any>) => unknown;
}

/** A microservice with one handler. `runs` has the data of each time that the handler began. */
export async function startConsumer(transport: object, setup: Setup) {
  const {
    decorators = [],
    providerDecorators = [],
    pattern = 'job',
    listens = EventPattern,
    handle,
  } = setup;
  const runs: any[] = [];
  @Injectable()
  class Provider {
    @applyDecorators(...providerDecorators)
    async call(work: () => unknown) {
      return work();
    }
  }
  @Controller()
  class Jobs {
    constructor(private readonly provider: Provider) {}

    @applyDecorators(...decorators)
    @listens(pattern)
    async handle(@Payload() data: any, @Ctx() context: any) {
      runs.push(data);
      return handle?.(data, context, (work) => this.provider.call(work));
    }
  }
  @Module({ imports: [ResilienceModule.forRoot()], controllers: [Jobs], providers: [Provider] })
  class App {}
  const app = await NestFactory.createMicroservice(App, {
    ...transport,
    logger: recordingLogger,
    abortOnError: false,
  });
  afterTest(() => app.close());
  const resilience = app.get(ResilienceService);
  const events: ResilienceEvent[] = [];
  resilience.events$.subscribe((event) => events.push(event));
  const count = (type: string) => events.filter((event) => event.type === type).length;
  /** What a signal does: the hooks first, and then the server. */
  const shutDown = () => (app as any).closeApplication();
  return { app, runs, resilience, count, shutDown, listen: () => app.listen() };
}
