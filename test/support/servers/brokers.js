import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram, freePort, startServer } from './server-process.js';

// Debian's script of this name on the PATH would switch to the system's user and data.
export const rabbitProgram = findProgram('rabbitmq-server', ['/usr/lib/rabbitmq/bin']);
export const natsProgram = findProgram('nats-server', ['/usr/sbin']);
/** The address of a real Kafka to use in place of the mock, such as `127.0.0.1:9092`. */
export const realKafka = process.env.KAFKA_BROKER;
export const kafkaProgram = realKafka ?? findProgram('kcat');

const newFolder = (name) => mkdtempSync(join(tmpdir(), `ballast-${name}-`));

export async function startRabbit() {
  const [port, nodePort, mapperPort] = [await freePort(), await freePort(), await freePort()];
  // Erlang would start a port mapper that outlives the tests.
  const mapper = await startServer({
    program: 'epmd',
    args: ['-d', '-port', `${mapperPort}`, '-address', '127.0.0.1'],
    folder: newFolder('epmd'),
    readyLine: /epmd running/,
    stopSignal: 'SIGKILL',
  });
  const folder = newFolder('rabbitmq');
  writeFileSync(join(folder, 'plugins'), '[].');
  const server = await startServer({
    program: rabbitProgram,
    args: [],
    folder,
    readyLine: /Server startup complete/,
    stopSignal: 'SIGKILL',
    env: {
      HOME: folder,
      // The script then becomes the server, so that a signal reaches it.
      RUNNING_UNDER_SYSTEMD: 'true',
      ERL_EPMD_PORT: mapperPort,
      RABBITMQ_NODENAME: `ballast${port}@localhost`,
      RABBITMQ_NODE_IP_ADDRESS: '127.0.0.1',
      RABBITMQ_NODE_PORT: port,
      RABBITMQ_DIST_PORT: nodePort,
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-kernel inet_dist_use_interface {127,0,0,1}',
      RABBITMQ_CONFIG_FILE: join(folder, 'none'),
      RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
      RABBITMQ_MNESIA_BASE: folder,
      RABBITMQ_LOG_BASE: folder,
      RABBITMQ_LOGS: '-',
    },
  });
  const stop = () => server.stop().then(mapper.stop);
  return { ...server, stop, port, url: `amqp://127.0.0.1:${port}` };
}

export async function startNats() {
  const port = await freePort();
  const server = await startServer({
    program: natsProgram,
    args: ['--addr', '127.0.0.1', '--port', `${port}`],
    folder: newFolder('nats'),
    readyLine: /Server is ready/,
    stopSignal: 'SIGKILL',
  });
  return { ...server, url: `nats://127.0.0.1:${port}` };
}

/** The mock broker of librdkafka, which has groups and offsets, and makes topics of four partitions. */
export async function startKafka() {
  if (realKafka) return { broker: realKafka, stop: async () => undefined };
  const server = await startServer({
    program: kafkaProgram,
    args: [
      '-C',
      '-b',
      `127.0.0.1:${await freePort()}`,
      '-t',
      'keep',
      '-X',
      'test.mock.num.brokers=1',
    ],
    folder: newFolder('kafka'),
    readyLine: /replaced with (127\.0\.0\.1:\d+)\s/,
    stopSignal: 'SIGKILL',
  });
  return { ...server, broker: server.ready[1] };
}
