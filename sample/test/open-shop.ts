import { Test } from '@nestjs/testing';
import { resilienceTestKit } from 'nestjs-ballast/testing';
import { onTestFinished } from 'vitest';
import { AppModule } from '../src/app.module.js';

/** The whole app on a free port until the test ends, and the kit that breaks it. */
export async function openShop() {
  const module = await Test.createTestingModule({ imports: [AppModule] }).compile();
  const app = module.createNestApplication({ logger: false, forceCloseConnections: true });
  await app.listen(0, '127.0.0.1');
  onTestFinished(() => app.close());
  const url = await app.getUrl();

  async function send(path: string, init?: RequestInit) {
    const response = await fetch(url + path, init);
    const { status, headers } = response;
    const isJson = headers.get('content-type')?.includes('json');
    const body = isJson ? await response.json() : await response.text();
    return { status, body, degraded: headers.get('x-degraded') };
  }

  return { app, send, kit: resilienceTestKit(app).skipBackoff() };
}
