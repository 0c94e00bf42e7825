import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { AppModule } from './app.module.js';

export interface Shop {
  app: INestApplication;
  request(path: string, init?: RequestInit): Promise<Response>;
  /** What the stock service has received. It fails its first two requests. */
  stockRequests: IncomingHttpHeaders[];
}

export interface Setup {
  platform?: 'Express' | 'Fastify';
  imports?: ModuleMetadata['imports'];
}

export async function withShop(
  { platform, imports = [] }: Setup,
  use: (shop: Shop) => Promise<void>,
): Promise<void> {
  const stockRequests: IncomingHttpHeaders[] = [];
  const stock = createServer(({ headers }, response) => {
    response.statusCode = stockRequests.push(headers) < 3 ? 503 : 200;
    response.end('in stock');
  });
  await once(stock.listen(0, '127.0.0.1'), 'listening');
  const { port } = stock.address() as AddressInfo;

  const module = await Test.createTestingModule({
    imports: [AppModule.calling(`http://127.0.0.1:${port}`), ...imports],
  }).compile();
  const app =
    platform === 'Fastify'
      ? module.createNestApplication(new FastifyAdapter())
      : module.createNestApplication();
  app.useLogger(false);
  try {
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    await use({ app, stockRequests, request: (path, init) => fetch(url + path, init) });
  } finally {
    await app.close();
    stock.close().closeAllConnections();
  }
}
