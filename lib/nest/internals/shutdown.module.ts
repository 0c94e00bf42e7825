import type { Server } from 'node:http';
import {
  type BeforeApplicationShutdown,
  Inject,
  Module,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import { type AbstractHttpAdapter, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { HttpConnections } from '../application/http-connections.js';
import { type Shutdown, SHUTDOWN } from '../application/shutdown.js';

/** Holds back every other module's shutdown hooks until the work that needs their pools is done. */
@Module({})
export class ShutdownModule
  implements OnModuleInit, OnModuleDestroy, BeforeApplicationShutdown, OnApplicationShutdown
{
  constructor(
    @Inject(SHUTDOWN) private readonly shutdown: Shutdown,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Nest shuts modules down from the root outwards, and has no other way to go first.
    for (const module of modules.values()) {
      if (module.metatype === ShutdownModule) module.distance = -1;
    }
  }

  onModuleInit(): void {
    const adapter = this.adapterHost.httpAdapter as AbstractHttpAdapter<Server | null> | null;
    const server = adapter?.getHttpServer();
    if (server) this.shutdown.connections = new HttpConnections(server);
  }

  onModuleDestroy(): Promise<void> {
    return this.shutdown.begin();
  }

  /** The first that we hear of `app.close('SIGTERM')`, or of a signal other than the usual two. */
  async beforeApplicationShutdown(signal?: string): Promise<void> {
    if (signal) await this.shutdown.onSignal(signal);
  }

  /** For calls that began while the other modules were being destroyed. */
  onApplicationShutdown(): Promise<void> {
    return this.shutdown.finishBriefly();
  }
}
