import { createServer, request } from 'node:http';
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { describe, expect, it } from '@jest/globals';
import { Idempotent } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { failure } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';

const clients = {
  fetch: async (url: string, method: string) => (await fetch(url, { method })).status,
  'node:http': async (url: string, method: string) => {
    const [response] = await once(request(url, { method }).end(), 'response');
    return response.resume().statusCode;
  },
};

describe.each(Object.entries(clients))('an SDK on %s that retries by itself', (_name, send) => {
  it.each([
    ['POST', 'lost', 'IDEMPOTENCY_OUTCOME_UNKNOWN'],
    ['POST', 502, 'IDEMPOTENCY_OUTCOME_UNKNOWN'],
    ['POST', 503, 'rate_limit'],
    ['GET', 'lost', 'rate_limit'],
  ])('hides a %s that was %s behind a 429: a duplicate gets %s', async (method, first, code) => {
    const answers = [first];
    const server = createServer((incoming, response) => {
      const answer = answers.shift() ?? 429;
      if (answer === 'lost') incoming.socket.destroy();
      else response.writeHead(Number(answer), { connection: 'close' }).end();
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    afterTest(() => server.close());
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/charges`;

    class Payments {
      @Idempotent({ key: () => 'k', onUnknown: 'refuse' })
      async pay() {
        await send(url, method).catch(() => undefined);
        const status = await send(url, method);
        throw Object.assign(new Error('slow down'), { status, code: 'rate_limit' });
      }
    }
    const { service } = await bootService(Payments);
    expect(await failure(service.pay())).toMatchObject({ status: 429 });
    expect(await failure(service.pay())).toMatchObject({ code });
  });
});
