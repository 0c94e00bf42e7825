import { type INestApplication, Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  type ResilienceEvent,
  ResilienceModule,
  type ResilienceModuleOptions,
  ResilienceService,
} from 'nestjs-ballast';
import { afterTest } from './cleanup.js';
import { recordingLogger } from './logs.js';

export const platforms = ['express', 'fastify'] as const;
export type Platform = (typeof platforms)[number];

const nestOptions = { logger: recordingLogger, abortOnError: false, forceCloseConnections: true };

function rootModule(metadata: ModuleMetadata, options?: ResilienceModuleOptions) {
  @Module({
    ...metadata,
    imports: [ResilienceModule.forRoot(options), ...(metadata.imports ?? [])],
  })
  class TestModule {}
  return TestModule;
}

function observe(app: Pick<INestApplication, 'get'>) {
  const resilience = app.get(ResilienceService);
  const events: ResilienceEvent[] = [];
  resilience.events$.subscribe((event) => events.push(event));
  return { resilience, events };
}

/** An application without a server. It is closed after the test. */
export async function boot(metadata: ModuleMetadata, options?: ResilienceModuleOptions) {
  const app = await NestFactory.createApplicationContext(
    rootModule(metadata, options),
    nestOptions,
  );
  afterTest(() => app.close());
  return { app, ...observe(app) };
}

/** Boots one provider, and gives its instance as `service`. */
export async function bootService<T>(
  type: new (...args: any[]) => T,
  options?: ResilienceModuleOptions,
) {
  const booted = await boot({ providers: [type] }, options);
  return { ...booted, service: booted.app.get<T>(type) };
}

/** An application on a free loopback port. It is closed after the test. */
export async function serve(
  platform: Platform,
  metadata: ModuleMetadata,
  options?: ResilienceModuleOptions,
  prepare?: (app: INestApplication) => unknown,
) {
  const adapter =
    platform === 'fastify'
      ? new (await import('@nestjs/platform-fastify')).FastifyAdapter({
          forceCloseConnections: true,
        })
      : new (await import('@nestjs/platform-express')).ExpressAdapter();
  const app = await NestFactory.create(rootModule(metadata, options), adapter, nestOptions);
  afterTest(() => app.close());
  await prepare?.(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const get = (path: string, init?: RequestInit) => fetch(url + path, init);
  const post = (path: string, body: unknown = {}, headers: Record<string, string> = {}) =>
    get(path, {
      method: 'POST',
      body: JSON.stringify(body),
      headers: { 'content-type': 'application/json', ...headers },
    });
  return { app, url, get, post, ...observe(app) };
}
