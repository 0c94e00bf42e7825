import { Redis } from 'ioredis';
import nodemailer from 'nodemailer';
import { createClient } from 'redis';
import { SMTPServer } from 'smtp-server';
import { z } from 'zod';
import { startRedis } from '../support/servers/redis-server.js';
import { listen, MARK, networkFaults } from './faults.js';

const ignore = () => undefined;

async function ioredis({ url }, { timeout } = {}) {
  const client = new Redis(url, {
    lazyConnect: true,
    commandTimeout: timeout,
    retryStrategy: () => null,
  });
  let cause;
  client.on('error', (error) => (cause = error));
  // Its `connect` only says that the connection is closed.
  await client.connect().catch((error) => Promise.reject(cause ?? error));
  return client;
}

async function nodeRedis({ url }, { timeout } = {}) {
  const socket = { reconnectStrategy: false, socketTimeout: timeout };
  return createClient({ url, socket }).on('error', ignore).connect();
}

async function smtp(responseCode) {
  const { server } = new SMTPServer({
    authOptional: true,
    disabledCommands: ['STARTTLS'],
    disableReverseLookup: true,
    onRcptTo: (_to, _session, done) =>
      done(responseCode && Object.assign(new Error('No'), { responseCode })),
    onData: (stream, _session, done) => stream.resume().on('end', done),
  }).on('error', ignore);
  const port = await listen(server);
  return { port, url: `smtp://127.0.0.1:${port}` };
}

const mail = ({ port }, { timeout } = {}) =>
  nodemailer
    .createTransport({ host: '127.0.0.1', port, socketTimeout: timeout })
    .sendMail({ from: 'shop@shop.test', to: 'buyer@shop.test', text: MARK });

export async function scenes(onEnd) {
  const redis = await startRedis();
  onEnd(redis.stop);
  await redis.cli('set', 'text', 'x');
  const redisFaults = (connect) => ({
    ...networkFaults(redis, async (...to) => (await connect(...to)).incr(MARK)),
    'bad input': async () => (await connect(redis)).incr('text'),
  });
  return {
    ioredis: redisFaults(ioredis),
    'node-redis': redisFaults(nodeRedis),
    nodemailer: {
      ...networkFaults(await smtp(), mail),
      429: async () => mail(await smtp(451)),
      'bad input': async () => mail(await smtp(550)),
    },
    others: { 'zod refuses a value': () => z.string().parse(1) },
  };
}
