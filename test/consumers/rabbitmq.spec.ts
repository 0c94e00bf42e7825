import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { BadRequestException, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { ClientProxyFactory, EventPattern, MessagePattern, Transport } from '@nestjs/microservices';
import amqp from 'amqplib';
import {
  AutoAck,
  Bulkhead,
  CircuitBreaker,
  Fallback,
  Idempotent,
  OutboundRateLimit,
  Timeout,
} from 'nestjs-ballast';
import { createFetch } from 'nestjs-ballast/http';
import { EMPTY, firstValueFrom, timeout } from 'rxjs';
import { server } from '../http/server.js';
import { deferred, delay, failure, never, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { describeWith } from '../support/requires.js';
import { rabbitProgram, startRabbit } from '../support/servers/brokers.js';
import { quickly, range, refused, type Setup, startConsumer } from './consumer.js';

const once = () => Idempotent({ name: 'job', key: (data) => data.id ?? data });
const ack = (_data, context) => context.getChannelRef().ack(context.getMessage());

describeWith(
  rabbitProgram,
  'RabbitMQ',
  'apt-get install rabbitmq-server',
)('on RabbitMQ', () => {
  let broker: Awaited<ReturnType<typeof startRabbit>>;
  let connection: any;
  let channel: any;
  let serial = 0;
  beforeAll(async () => {
    broker = await startRabbit();
    connection = await amqp.connect(broker.url);
    channel = await connection.createConfirmChannel();
  }, 120_000);
  afterAll(async () => {
    await connection.close();
    await broker.stop();
  });

  const depth = async (queue: string) => (await channel.assertQueue(queue)).messageCount;

  /** The backlog is there before the consumer starts. */
  async function start(backlog: unknown[], setup: Setup, options: any = {}) {
    const queue = `queue-${++serial}`;
    const dead = `${queue}.dead-letter`;
    const route = options.hasRoute && {
      deadLetterExchange: '',
      deadLetterRoutingKey: `${queue}.route`,
    };
    await channel.assertQueue(`${queue}.route`);
    await channel.assertQueue(queue, route || {});
    for (const data of backlog)
      channel.sendToQueue(queue, Buffer.from(JSON.stringify({ pattern: 'job', data })));
    await channel.waitForConfirms();
    const settings = {
      urls: [broker.url],
      queue,
      queueOptions: route || {},
      noAck: false,
      ...options,
    };
    const consumer = await startConsumer({ transport: Transport.RMQ, options: settings }, setup);
    await consumer.listen();
    /** What comes back when the consumer has gone was never settled. */
    const left = async () => {
      await consumer.shutDown();
      await consumer.app.close();
      await until(async () => (await channel.checkQueue(queue)).consumerCount === 0);
      return (await channel.checkQueue(queue)).messageCount;
    };
    return { ...consumer, queue, dead, left, settings };
  }

  describe("with Nest's default of noAck", () => {
    it.each([
      ['its own bulkhead', { decorators: [Bulkhead(5)] }],
      ["a provider's bulkhead", { providerDecorators: [Bulkhead(5)] }],
      [
        'a bulkhead below a timeout',
        { decorators: [Timeout('20s')], providerDecorators: [Bulkhead(5)] },
      ],
      [
        'a rate limit',
        { decorators: [OutboundRateLimit({ limit: 100, interval: '200ms', maxWait: 0 })] },
      ],
    ])('a backlog waits for %s, and nothing runs twice', async (_, setup) => {
      const done: number[] = [];
      const handle = (n, _context, below) => below(() => delay(2).then(() => done.push(n)));
      const { runs, count } = await start(range(200), { ...setup, handle }, { noAck: true });
      await until(() => done.length === 200);
      expect([new Set(done).size, runs.length]).toEqual([200, 200]);
      expect(count('bulkhead-rejected') + count('rate-limited')).toBeLessThan(400);
    });

    it('a fallback around a refused call still answers at once', async () => {
      const gate = deferred();
      const handle = (_n, _context, below) => below(() => gate.promise);
      const setup = {
        decorators: [Fallback({ value: 0 })],
        providerDecorators: [Bulkhead({ maxConcurrent: 1, maxQueue: 0 })],
        handle,
      };
      const { count } = await start(range(5), setup, { noAck: true });
      await until(() => count('fallback') === 4).finally(gate.resolve);
      expect(count('message-deferred')).toBe(0);
    });

    it('@AutoAck fails boot, and names the setting', async () => {
      await expect(start([], { decorators: [AutoAck()] }, { noAck: true })).rejects.toThrow(
        /Jobs.handle.*`noAck: false`/,
      );
    });
  });

  describe('with a handler that acknowledges', () => {
    it('duplicates are acknowledged for it', async () => {
      const { runs, left } = await start(
        [...'aaabc'],
        { decorators: [once()], handle: ack },
        { prefetchCount: 2 },
      );
      await until(() => runs.length === 3);
      expect([runs, await left()]).toEqual([[...'abc'], 0]);
    });

    it('a message that is turned away waits for its turn', async () => {
      const handle = (data, context) => delay(2).then(() => ack(data, context));
      const { runs, left } = await start(
        range(50),
        { decorators: [Bulkhead({ maxConcurrent: 2, maxQueue: 0 })], handle },
        { prefetchCount: 10 },
      );
      await until(() => runs.length === 50);
      expect([new Set(runs).size, await left()]).toEqual([50, 0]);
    });

    it('a key that is reused is dead-lettered, and kept where the queue has no route', async () => {
      const backlog = [{ id: 1, amount: 1 }, { id: 1, amount: 2 }, { id: 2 }];
      const { runs, left, dead } = await start(
        backlog,
        { decorators: [once()], handle: ack },
        { prefetchCount: 1 },
      );
      await until(() => runs.length === 2);
      const { content, properties } = await channel.get(dead);
      expect(JSON.parse(content).data).toEqual(backlog[1]);
      expect([properties.headers['x-error-code'], await left()]).toEqual([
        'IDEMPOTENCY_KEY_REUSED',
        0,
      ]);
    });

    it('a late acknowledgement after a fallback does not close the channel', async () => {
      const late: unknown[] = [];
      const handle = (data, context) => delay(60).then(() => late.push(ack(data, context)));
      const { left } = await start(
        range(4),
        { decorators: [Fallback({ value: 0 }), Timeout(10)], handle },
        { prefetchCount: 1 },
      );
      await until(() => late.length === 4);
      expect([await left(), logged(/PRECONDITION/)]).toEqual([0, []]);
    });

    it('nackOnInternalError dead-letters a timeout', async () => {
      const options = { prefetchCount: 3, nackOnInternalError: true, hasRoute: true };
      const { queue, left } = await start(
        range(5),
        { decorators: [Timeout(10)], handle: never },
        options,
      );
      await until(async () => (await depth(`${queue}.route`)) === 5);
      expect(await left()).toBe(0);
    });

    it('a refusal below it is waited out, and it does not run again', async () => {
      const handle = (data, context, below) => below(() => ack(data, context));
      const setup = { providerDecorators: [CircuitBreaker({ name: 'bank' })], handle };
      const { runs, resilience, count, left, queue } = await start([], setup);
      resilience.circuitBreaker('bank').trip();
      channel.sendToQueue(queue, Buffer.from(JSON.stringify({ pattern: 'job', data: 1 })));
      await until(() => count('message-deferred') === 1);
      resilience.circuitBreaker('bank').reset();
      await until(() => resilience.snapshot().methods.some((it) => it.calls.success === 1));
      expect([runs, await left()]).toEqual([[1], 0]);
    });

    it('a refusal by a resilient fetch is waited out too', async () => {
      const { url, requests } = await server((response) => setTimeout(() => response.end(), 5));
      const fetch = createFetch({ bulkhead: { maxConcurrent: 1, maxQueue: 0 } });
      const handle = (n, context) =>
        fetch(url, { method: 'POST', body: String(n) }).then(() => ack(n, context));
      const { runs, left } = await start(range(5), { handle });
      await until(() => requests.length === 5);
      expect([requests.map(({ body }) => Number(body)).sort(), runs.length, await left()]).toEqual([
        range(5),
        5,
        0,
      ]);
    });

    it('a message that it rejects is not recorded as done', async () => {
      const handle = (data, context) =>
        runs.length < 3
          ? context.getChannelRef().nack(context.getMessage(), false, true)
          : ack(data, context);
      const decorators = [Idempotent({ key: (data) => data, onUnknown: 'refuse' })];
      const { runs, left, queue } = await start([], { decorators, handle });
      channel.sendToQueue(queue, Buffer.from(JSON.stringify({ pattern: 'job', data: 'a' })));
      await until(() => runs.length === 3);
      expect([await left(), runs.length]).toEqual([0, 3]);
    });

    it('its own failure is left to it', async () => {
      const { runs, left } = await start([1], {
        decorators: [Timeout('5s')],
        handle: () => Promise.reject(refused()),
      });
      await until(() => runs.length === 1);
      expect([await left(), runs.length]).toEqual([1, 1]);
    });
  });

  describe('with @AutoAck', () => {
    const outcomes = {
      ok: () => 'done',
      flaky: (tries: number) => tries < 3 && Promise.reject(refused()),
      down: () => Promise.reject(refused()),
      invalid: () => Promise.reject(new BadRequestException()),
      bug: () => Promise.reject(new TypeError('undefined is not a function')),
    };

    it.each([
      ["the queue's own route", true, []],
      ['a queue of ours', false, []],
      ['its route, past a filter that only logs', true, [UseFilters({ catch: () => EMPTY })]],
    ])('each outcome is settled once, and dead letters go to %s', async (_, hasRoute, extra) => {
      const tries: Record<string, number> = {};
      const handle = (kind) => outcomes[kind]((tries[kind] = (tries[kind] ?? 0) + 1));
      const setup = { decorators: [AutoAck(quickly), ...extra], handle };
      const { queue, dead, left, count } = await start(Object.keys(outcomes), setup, {
        prefetchCount: 2,
        hasRoute,
      });
      await until(() => count('message-dead-lettered') === 3 && tries.flaky === 3);
      expect([await left(), tries]).toEqual([0, { ok: 1, flaky: 3, down: 3, invalid: 1, bug: 1 }]);
      expect([await depth(`${queue}.route`), await depth(dead)]).toEqual(
        hasRoute ? [3, 0] : [0, 3],
      );
    });

    it("a guard's refusal is dead-lettered, and the handler's own acknowledgement is not repeated", async () => {
      const guard = { canActivate: (context) => context.switchToRpc().getData() !== 'forged' };
      const setup = {
        decorators: [AutoAck({ deadLetter: 'graveyard' }), UseGuards(guard)],
        handle: ack,
      };
      const { runs, left } = await start(['a', 'forged', 'b'], setup, { prefetchCount: 1 });
      await until(() => runs.length === 2);
      expect([await left(), await depth('graveyard')]).toEqual([0, 1]);
    });

    it.each(['decorators', 'providerDecorators'])(
      'an open breaker among its %s holds messages back, and costs no attempt',
      async (place) => {
        const state = { isDown: true, calls: 0, done: 0 };
        const work = () => (state.calls++, state.isDown ? Promise.reject(refused()) : state.done++);
        const setup: any = {
          decorators: [AutoAck({ ...quickly, attempts: 2 })],
          providerDecorators: [],
          handle: (_n, _context, below) => below(work),
        };
        setup[place].push(
          CircuitBreaker({ minimumCalls: 1, openDuration: 100, halfOpenMaxCalls: 1 }),
        );
        const { count, left, dead } = await start(range(30), setup, { prefetchCount: 1 });
        await until(() => count('circuit-open') >= 5);
        state.isDown = false;
        await until(() => state.done === 30);
        expect(count('circuit-rejected')).toBeLessThan(3 * count('circuit-open'));
        expect([await left(), await depth(dead)]).toEqual([0, 0]);
      },
    );

    it("a message that waits beyond an interceptor's timeout runs once", async () => {
      const interceptor = { intercept: (_context, next) => next.handle().pipe(timeout(100)) };
      const done = new Set();
      const { runs, left, dead } = await start(range(10), {
        decorators: [
          AutoAck({ attempts: 8, backoff: { delay: 5 } }),
          UseInterceptors(interceptor),
          once(),
          Bulkhead(1),
        ],
        handle: (n) => delay(30).then(() => void done.add(n)),
      });
      await until(() => done.size === 10);
      await delay(300);
      expect([runs.length, await left(), await depth(dead)]).toEqual([10, 0, 0]);
    });

    it('each try gets the payload as it arrived', async () => {
      const seen: number[] = [];
      const handle = (data) => {
        seen.push(data.amount);
        data.amount *= 100;
        return seen.length < 3 && Promise.reject(refused());
      };
      const { left } = await start([{ id: 1, amount: 5 }], {
        decorators: [AutoAck(quickly), once()],
        handle,
      });
      await until(() => seen.length === 3);
      expect([seen, await left()]).toEqual([[5, 5, 5], 0]);
    });

    it('a handler that needs more than a limit gives in its time is dead-lettered in the end', async () => {
      const { runs, count } = await start([1], {
        decorators: [AutoAck(quickly), Timeout(30)],
        providerDecorators: [OutboundRateLimit({ limit: 1, interval: 40, maxWait: 0 })],
        handle: async (_n, _context, below) => Promise.all(range(3).map(() => below(() => 0))),
      });
      await until(() => count('message-dead-lettered') === 1);
      expect([runs.length, count('message-retried')]).toEqual([23, 22]);
    });

    it('boot fails for an event that has several handlers', async () => {
      const listens = (pattern) => EventPattern([pattern, pattern]);
      await expect(start([], { decorators: [AutoAck()], listens })).rejects.toThrow(
        /other handlers too/,
      );
    });

    it('a shutdown gives back what waits, and finishes what runs', async () => {
      const gate = deferred();
      const setup = {
        decorators: [AutoAck(), Bulkhead({ maxConcurrent: 2, maxQueue: 0 })],
        handle: () => gate.promise,
      };
      const { runs, count, left } = await start(range(100), setup, { prefetchCount: 10 });
      await until(() => count('message-deferred') === 8);
      const leaving = left();
      setTimeout(gate.resolve, 100);
      expect([await leaving, runs.length]).toEqual([98, 2]);
    });

    it('a request gets its answer or its error, and is settled', async () => {
      const handle = (n) => (n > 0 ? n * 2 : Promise.reject(refused()));
      const { settings, left, runs } = await start(
        [],
        { decorators: [AutoAck(), once()], listens: MessagePattern, handle },
        { prefetchCount: 1 },
      );
      const client = ClientProxyFactory.create({
        transport: Transport.RMQ,
        options: { ...settings, noAck: true },
      });
      afterTest(() => client.close());
      const ask = (n: number) => firstValueFrom(client.send('job', n));
      await failure(ask(-1));
      expect([await ask(2), await ask(2), runs, await left()]).toEqual([4, 4, [-1, 2], 0]);
    });
  });
});
