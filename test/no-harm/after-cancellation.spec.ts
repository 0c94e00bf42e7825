import { AsyncResource } from 'node:async_hooks';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { currentCall, Hedge, Timeout } from 'nestjs-ballast';
import { firstValueFrom, mergeMap } from 'rxjs';
import { platforms, serve } from '../support/app.js';
import { advance, deferred, delay, failure, track, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { freePort } from '../support/servers/server-process.js';
import { startMicroservice } from '../transports/microservice.js';

class Service {
  @Timeout(100)
  async timed<T>(body: () => T) {
    return body();
  }

  @Hedge(10)
  async hedged<T>(body: () => T) {
    return body();
  }

  @Timeout('10s')
  async quick() {
    return currentCall().signal.aborted ? 'aborted' : 'fresh';
  }
}
const service = new Service();

it('a ClientProxy that connected in a call that timed out serves later calls', async () => {
  const slowReply = deferred<string>();
  @Controller()
  class Remote {
    @MessagePattern('ask')
    ask(speed: string) {
      return speed === 'slow' ? slowReply.promise : 'quick';
    }
  }
  const options = {
    transport: Transport.TCP,
    options: { host: '127.0.0.1', port: await freePort() },
  };
  await startMicroservice('standalone', { controllers: [Remote] }, options);
  const client = ClientProxyFactory.create(options as never) as any;
  afterTest(() => client.close());

  let first!: Promise<unknown>;
  await failure(service.timed(() => (first = firstValueFrom(client.send('ask', 'slow')))));
  slowReply.resolve('late');
  await first;
  const later = client.send('ask', 'quick').pipe(mergeMap(() => service.quick()));
  expect(await firstValueFrom(later)).toBe('fresh');
});

describe('on fake time', () => {
  it('a poller that schedules itself from `finally` survives a timeout', async () => {
    jest.useFakeTimers();
    const outcomes: string[] = [];
    const poll = () =>
      service
        .timed(async () => {
          try {
            await delay(outcomes.length === 0 ? 150 : 1);
          } finally {
            if (outcomes.length < 3) setTimeout(AsyncResource.bind(poll), 10);
          }
        })
        .then(
          () => outcomes.push('ok'),
          (error) => outcomes.push(error.code),
        );
    void poll();
    await advance(1000);
    expect(outcomes).toEqual(['TIMEOUT', 'ok', 'ok', 'ok']);
  });

  it.each(['timed', 'hedged'] as const)(
    'a %s attempt starts nothing until it settles',
    async (method) => {
      jest.useFakeTimers();
      let callback!: () => Promise<string>;
      track(
        service[method](async () => {
          if (currentCall().attempt > 1) return;
          callback = AsyncResource.bind(() => service.quick());
          await delay(500);
        }),
      );
      await advance(200);
      await expect(callback()).rejects.toThrow(/timed out|answered first/);
      await advance(400);
      expect(await callback()).toBe('fresh');
    },
  );
});

it.each(platforms)(
  'a request whose client left cancels nothing once answered, on %s',
  async (platform) => {
    let callback: () => Promise<string>;
    let outcome: unknown;
    @Controller()
    class Routes {
      @Get()
      async get() {
        callback = AsyncResource.bind(() => service.quick());
        const { promise } = deferred();
        await this.wait(promise).catch((error) => (outcome = error.name));
      }

      @Timeout('20s')
      async wait(promise: Promise<void>) {
        await promise;
      }
    }
    const app = await serve(
      platform,
      { controllers: [Routes] },
      { cancelOn: { disconnect: true } },
    );
    const client = new AbortController();
    track(app.get('/', { signal: client.signal }));
    await until(() => callback);
    client.abort();
    await until(() => outcome);
    expect([outcome, await callback!()]).toEqual(['AbortError', 'fresh']);
  },
);

it('no rejection of ours ends the process', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ['test/no-harm/unawaited.js']);
  expect(
    stdout
      .trim()
      .split('\n')
      .filter((line) => line.startsWith('>')),
  ).toEqual([
    '> siblings: TIMEOUT',
    '> fetch: TIMEOUT',
    expect.stringMatching(/^> pipe: Feed.watch: it returned an Observable but is not declared to/),
    expect.stringMatching(/^> queued: .*pipe is not a function/),
    '> alive',
  ]);
});
