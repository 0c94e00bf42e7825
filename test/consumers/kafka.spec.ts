import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { BadRequestException } from '@nestjs/common';
import { Transport } from '@nestjs/microservices';
import kafkajs from 'kafkajs';
import { AutoAck, CircuitBreaker, Idempotent, Timeout } from 'nestjs-ballast';
import { deferred, delay, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describeWith } from '../support/requires.js';
import { kafkaProgram, startKafka } from '../support/servers/brokers.js';
import { quickly, refused, type Setup, startConsumer } from './consumer.js';

jest.setTimeout(120_000);
const PATIENCE_MS = 60_000;

/** Unlike Kafka, the mock refuses a member whose SyncGroup comes after the leader's, and kafkajs then stops. */
const leaderSyncsLast: kafkajs.PartitionAssigner = (config) => {
  const assigner = kafkajs.PartitionAssigners.roundRobin(config);
  const assign = async (group) => {
    if (group.members.length > 1) await delay(500);
    return assigner.assign(group);
  };
  return { ...assigner, assign };
};
const GROUP = {
  sessionTimeout: 6000,
  heartbeatInterval: 200,
  maxWaitTimeInMs: 100,
  partitionAssigners: [leaderSyncsLast],
};

describeWith(
  kafkaProgram,
  "kcat, for Kafka's mock broker,",
  'apt-get install kcat',
)('on Kafka', () => {
  let server: Awaited<ReturnType<typeof startKafka>>;
  let kafka: kafkajs.Kafka;
  let producer: kafkajs.Producer;
  beforeAll(async () => {
    server = await startKafka();
    kafka = new kafkajs.Kafka({ brokers: [server.broker], logLevel: kafkajs.logLevel.NOTHING });
    producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
    await producer.connect();
  });
  afterAll(async () => {
    await producer.disconnect();
    await server.stop();
  });

  /** The backlog is in one partition. */
  async function start(backlog: unknown[], setup: Setup, { topic = randomUUID(), run = {} } = {}) {
    for (const data of backlog)
      await producer.send({
        topic,
        messages: [{ partition: 0, key: 'k', value: JSON.stringify(data) }],
      });
    const options = {
      client: { brokers: [server.broker] },
      consumer: { groupId: topic, ...GROUP },
      producer: { createPartitioner: kafkajs.Partitioners.DefaultPartitioner },
      subscribe: { fromBeginning: true },
      postfixId: '',
      run,
    };
    const consumer = await startConsumer(
      { transport: Transport.KAFKA, options },
      { ...setup, pattern: topic },
    );
    await consumer.listen();
    const client: kafkajs.Consumer = consumer.app.unwrap<any>()[1];
    const seen = { committed: 0, beats: 0, joins: 0 };
    client.on(client.events.HEARTBEAT, () => seen.beats++);
    client.on(client.events.GROUP_JOIN, () => seen.joins++);
    client.on(client.events.COMMIT_OFFSETS, ({ payload }) => {
      seen.committed = Number(
        payload.topics[0].partitions.find((it) => Number(it.partition) === 0)?.offset ??
          seen.committed,
      );
    });
    return { ...consumer, topic, seen };
  }

  async function deadLetters(topic: string, count: number) {
    const reader = kafka.consumer({ groupId: randomUUID(), ...GROUP });
    afterTest(() => reader.disconnect());
    const found: unknown[] = [];
    await reader.subscribe({ topic: `${topic}.dead-letter`, fromBeginning: true });
    await reader.run({
      eachMessage: async ({ message: { value, headers } }) =>
        void found.push([
          JSON.parse(String(value)),
          `${headers!['x-error-code']} at ${headers!['x-original-offset']}`,
        ]),
    });
    await until(() => found.length >= count, PATIENCE_MS);
    return found;
  }

  it('our permanent errors do not block the partition', async () => {
    const backlog = [{ id: 1, amount: 1 }, { id: 1, amount: 2 }, { id: 2 }];
    const { runs, seen, topic } = await start(backlog, {
      decorators: [Idempotent({ key: (data) => data.id })],
    });
    await until(() => seen.committed === 3, PATIENCE_MS);
    expect(runs).toEqual([backlog[0], backlog[2]]);
    expect(await deadLetters(topic, 1)).toEqual([[backlog[1], 'IDEMPOTENCY_KEY_REUSED at 1']]);
  });

  it.each([true, false])(
    '@AutoAck keeps the order through retries, dead letters and timeouts (autoCommit %s)',
    async (autoCommit) => {
      const log: string[] = [];
      const handle = async ({ kind }) => {
        const tries = log.push(kind) && log.filter((it) => it === kind).length;
        if (kind === 'invalid') throw new BadRequestException();
        if (kind === 'down' || (kind === 'flaky' && tries < 2)) throw refused();
        if (kind === 'slow' && tries < 2) await delay(600).then(() => log.push('slow has ended'));
      };
      const backlog = ['flaky', 'invalid', 'slow', 'down', 'ok'].map((kind) => ({ kind }));
      const { seen, topic } = await start(
        backlog,
        { decorators: [AutoAck(quickly), Timeout(300)], handle },
        { run: { autoCommit } },
      );
      await until(() => seen.committed === 5, PATIENCE_MS);
      expect(log.join()).toBe('flaky,flaky,invalid,slow,slow has ended,slow,down,down,down,ok');
      expect(await deadLetters(topic, 2)).toEqual([
        [backlog[1], 'BadRequestException at 1'],
        [backlog[3], 'ECONNREFUSED at 3'],
      ]);
    },
  );

  it('a consumer stays in its group while its breaker is open, and commits nothing', async () => {
    const gate = deferred();
    const setup = { decorators: [CircuitBreaker({ name: 'mail' })], handle: () => gate.promise };
    const { runs, seen, resilience, count } = await start([{ n: 0 }, { n: 1 }, { n: 2 }], setup);
    await until(() => runs.length === 1, PATIENCE_MS);
    resilience.circuitBreaker('mail').trip();
    gate.resolve();
    await until(() => count('message-deferred') === 1, PATIENCE_MS);
    const { beats, joins } = seen;
    // Longer than the session lasts without them.
    await until(
      () => seen.beats > beats + GROUP.sessionTimeout / GROUP.heartbeatInterval,
      PATIENCE_MS,
    );
    expect([runs.length, seen.committed <= 1]).toEqual([1, true]);
    resilience.circuitBreaker('mail').reset();
    await until(() => seen.committed === 3, PATIENCE_MS);
    expect([runs.map(({ n }) => n), seen.joins, count('circuit-rejected')]).toEqual([
      [0, 1, 2],
      joins,
      1,
    ]);
  });

  it('a message that waits goes to the next consumer, at a rebalance or a shutdown', async () => {
    const handle = ({ n }) => n === 1 && Promise.reject(refused());
    const first = await start([{ n: 0 }, { n: 1 }, { n: 2 }], {
      decorators: [AutoAck({ backoff: { delay: '1h', maxDelay: '1h' } })],
      handle,
    });
    await until(() => first.count('message-retried') === 1, PATIENCE_MS);
    const { joins } = first.seen;
    const second = await start([], { decorators: [AutoAck()] }, { topic: first.topic });
    await until(() => first.seen.joins > joins, PATIENCE_MS);
    await first.shutDown();
    await first.app.close();
    await until(() => second.seen.committed === 3, PATIENCE_MS);
    expect(second.runs.map(({ n }) => n).slice(-2)).toEqual([1, 2]);
    expect(first.runs.map(({ n }) => n)).not.toContain(2);
  });
});
