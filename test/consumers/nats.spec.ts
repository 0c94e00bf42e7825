import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Get, Injectable } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { AutoAck, Bulkhead, CircuitBreaker } from 'nestjs-ballast';
import { firstValueFrom } from 'rxjs';
import { bootService } from '../support/app.js';
import { deferred, delay, failure, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describeWith } from '../support/requires.js';
import { natsProgram, startNats } from '../support/servers/brokers.js';
import { range, type Setup, startConsumer } from './consumer.js';

const alone = () => Bulkhead({ maxConcurrent: 1, maxQueue: 0 });

describeWith(
  natsProgram,
  'NATS',
  'apt-get install nats-server',
)('on NATS', () => {
  let broker: Awaited<ReturnType<typeof startNats>>;
  beforeAll(async () => void (broker = await startNats()));
  afterAll(() => broker.stop());

  async function start(setup: Setup) {
    const transport = { transport: Transport.NATS, options: { servers: [broker.url] } } as const;
    const consumer = await startConsumer(transport, setup);
    await consumer.listen();
    await consumer.app.unwrap<any>().flush();
    const client = ClientProxyFactory.create(transport as any);
    afterTest(() => client.close());
    await client.connect();
    const emit = async (all: unknown[]) => {
      await Promise.all(
        all.map((data) => firstValueFrom(client.emit('job', data), { defaultValue: 0 })),
      );
      await client.unwrap<any>().flush();
    };
    return { ...consumer, emit, ask: (data) => firstValueFrom(client.send('job', data)) };
  }

  it('a burst waits for its turn, in order', async () => {
    const gate = deferred();
    const { emit, runs, count } = await start({
      decorators: [alone()],
      handle: () => gate.promise,
    });
    await emit(range(100));
    await until(() => count('message-deferred') === 99).finally(gate.resolve);
    await until(() => runs.length === 100);
    expect(runs).toEqual(range(100));
  });

  it('events wait while a breaker is open, and go on when it is reset', async () => {
    const { emit, runs, count, resilience } = await start({
      decorators: [CircuitBreaker({ name: 'mail' })],
    });
    resilience.circuitBreaker('mail').trip();
    await emit(range(20));
    await until(() => count('message-deferred') === 20);
    resilience.circuitBreaker('mail').reset();
    await until(() => runs.length === 20);
    expect(count('circuit-rejected')).toBe(20);
  });

  it("one tenant's open breaker holds up no other", async () => {
    const breaker = CircuitBreaker({ name: 'mail', partitionBy: (tenant) => tenant });
    const { emit, runs, count, resilience } = await start({ decorators: [breaker] });
    for (const tenant of 'ab') resilience.circuitBreaker('mail', tenant).trip();
    await emit([...'aabb']);
    await until(() => count('message-deferred') === 4);
    resilience.circuitBreaker('mail', 'b').reset();
    await until(() => runs.length === 2);
    expect(runs).toEqual([...'bb']);
  });

  it('a request is refused at once, as its caller waits', async () => {
    const gate = deferred<string>();
    const { ask, runs } = await start({
      decorators: [alone()],
      listens: MessagePattern,
      handle: () => gate.promise,
    });
    const first = ask(1);
    await until(() => runs.length === 1);
    expect((await failure(ask(2))).code).toBe('BULKHEAD_FULL');
    gate.resolve('done');
    expect(await first).toBe('done');
  });

  it('a shutdown takes no more events, and finishes those that it has', async () => {
    const gate = deferred();
    const { app, emit, runs, count, shutDown } = await start({
      decorators: [alone()],
      handle: () => gate.promise,
    });
    await emit(range(10));
    await until(() => count('message-deferred') === 9);
    const ending = shutDown();
    await delay(20);
    await app.unwrap<any>().flush();
    await emit(['late']);
    gate.resolve();
    await ending;
    expect(runs).toEqual(range(10));
  });

  it('says so of each event that a shutdown has to give up', async () => {
    const { emit, count, resilience, shutDown } = await start({
      decorators: [CircuitBreaker({ name: 'mail' })],
    });
    resilience.circuitBreaker('mail').trip();
    await emit(range(3));
    await until(() => count('message-deferred') === 3);
    await shutDown();
    expect(count('message-dropped')).toBe(3);
  });

  it('@AutoAck fails boot', async () => {
    await expect(start({ decorators: [AutoAck()] })).rejects.toThrow(
      'ServerNats cannot deliver a message again',
    );
  });
});

it('@AutoAck fails boot on TCP, on a route, and with a bad option', async () => {
  const tcp = await startConsumer(
    { options: { host: '127.0.0.1', port: 0 } },
    { decorators: [AutoAck()] },
  );
  await expect(tcp.listen()).rejects.toThrow('ServerTCP cannot deliver a message again');
  @Injectable()
  class Pages {
    @Get()
    @AutoAck()
    home() {}
  }
  await expect(bootService(Pages)).rejects.toThrow('@AutoAck on Pages.home: it belongs on');
  await expect(startConsumer({}, { decorators: [AutoAck({ attempts: 0 })] })).rejects.toThrow(
    'option "attempts"',
  );
});
