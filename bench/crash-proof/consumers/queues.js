// Each starts a broker that keeps its data through a crash, and gives `send`, `counts` and `close`.
import amqp from 'amqplib';
import { Queue } from 'bullmq';
import { startRabbit } from '../../../test/support/servers/brokers.js';
import { DURABLE, startRedis } from '../../../test/support/servers/redis-server.js';

const ignore = () => undefined;

export const queues = {
  async rabbitmq() {
    const server = await startRabbit();
    async function onChannel(work) {
      const connection = (await amqp.connect(server.url)).on('error', ignore);
      return work(await connection.createConfirmChannel()).finally(() => connection.close());
    }
    const depth = async (channel, name) => (await channel.assertQueue(name)).messageCount;
    return {
      server,
      send: (payments) =>
        onChannel(async (channel) => {
          await channel.assertQueue('payments');
          for (const data of payments) {
            const content = Buffer.from(JSON.stringify({ pattern: 'pay', data }));
            channel.sendToQueue('payments', content, { persistent: true });
          }
          await channel.waitForConfirms();
        }),
      // Messages that a consumer holds are counted only once it has gone.
      counts: () =>
        onChannel(async (channel) => ({
          open: await depth(channel, 'payments'),
          dead: await depth(channel, 'payments.dead-letter'),
        })),
      close: ignore,
    };
  },

  async bullmq() {
    const server = await startRedis(DURABLE);
    const queue = new Queue('payments', { connection: { host: '127.0.0.1', port: server.port } });
    queue.on('error', ignore);
    return {
      server,
      send: (payments) => queue.addBulk(payments.map((data) => ({ name: 'pay', data }))),
      counts: async () => ({
        open: await queue.getJobCountByTypes('waiting', 'delayed', 'active'),
        dead: await queue.getFailedCount(),
      }),
      close: () => queue.close(),
    };
  },
};
