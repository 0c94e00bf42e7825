import { Injectable, type OnApplicationShutdown } from '@nestjs/common';
import type { BackendName, BackendUrls } from '../backends/backend-urls.js';
import { FakeGateway } from './fake-gateway.js';
import { FakeServer } from './fake-server.js';

const serving = (body: unknown): FakeServer => new FakeServer(() => ({ status: 200, body }));

@Injectable()
export class FakeBackendsService implements OnApplicationShutdown {
  readonly gateway = new FakeGateway();

  readonly servers: Record<BackendName, FakeServer> = {
    catalog: serving([
      { title: 'Dracula', price: 900 },
      { title: 'Emma', price: 750 },
      { title: 'Kim', price: 600 },
    ]),
    recommendations: serving(['Kim']),
    'recently-viewed': serving(['Emma']),
    gateway: new FakeServer((request) => this.gateway.charge(request)),
  };

  async start(): Promise<BackendUrls> {
    const urls = { catalog: '', recommendations: '', 'recently-viewed': '', gateway: '' };
    for (const [name, server] of Object.entries(this.servers)) {
      await server.start();
      urls[name as BackendName] = server.url;
    }
    return urls;
  }

  onApplicationShutdown(): void {
    for (const server of Object.values(this.servers)) server.stop();
  }
}
