// One instance of a service that takes payments from a queue, and asks a dependency about each.
import 'reflect-metadata';
import { BullModule, Processor, WorkerHost } from '@nestjs/bullmq';
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, Transport } from '@nestjs/microservices';
import {
  AutoAck,
  CircuitBreaker,
  currentCall,
  Idempotent,
  ResilienceModule,
  Timeout,
} from 'nestjs-ballast';
import { currentTransaction, PostgresIdempotencyStore } from 'nestjs-ballast/postgres';
import pg from 'pg';

const { broker, brokerPort, databaseUrl, dependencyUrl, isGuarded } = JSON.parse(process.argv[2]);
process.on('disconnect', () => process.exit());

const pool = new pg.Pool({ connectionString: databaseUrl });

async function pay({ key }) {
  const response = await fetch(dependencyUrl, { signal: currentCall().signal });
  await response.arrayBuffer();
  await (isGuarded ? currentTransaction() : pool).query('INSERT INTO effects VALUES ($1)', [key]);
}

function decorate({ prototype }, name, key, ...others) {
  const decorators = [
    ...others,
    AutoAck(),
    ...(isGuarded ? [Idempotent({ name: 'pay', key, transactional: true, lease: '1s' })] : []),
    CircuitBreaker({ openDuration: '1s' }),
    Timeout('10s'),
  ];
  const plain = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, Reflect.decorate(decorators, prototype, name, plain));
}

const settings = { logger: false, abortOnError: false };
const resilience = ResilienceModule.forRoot({
  idempotency: { store: new PostgresIdempotencyStore(pool) },
});
class App {}

const starters = {
  async rabbitmq() {
    class Payments {
      handle(payment) {
        return pay(payment);
      }
    }
    decorate(Payments, 'handle', ({ key }) => key, EventPattern('pay'));
    Controller()(Payments);
    Module({ imports: [resilience], controllers: [Payments] })(App);
    const options = {
      urls: [`amqp://127.0.0.1:${brokerPort}`],
      queue: 'payments',
      noAck: false,
      prefetchCount: 8,
      socketOptions: { reconnectTimeInSeconds: 1 },
    };
    const app = await NestFactory.createMicroservice(App, {
      ...settings,
      transport: Transport.RMQ,
      options,
    });
    await app.enableShutdownHooks().listen();
  },
  async bullmq() {
    class Payments extends WorkerHost {
      process(job) {
        return pay(job.data);
      }

      onApplicationBootstrap() {
        this.worker.on('error', () => undefined);
      }
    }
    decorate(Payments, 'process', (job) => job.data.key);
    // BullMQ itself fails a job whose worker is killed twice, unless it is told otherwise.
    Processor('payments', {
      concurrency: 8,
      lockDuration: 3000,
      stalledInterval: 1000,
      maxStalledCount: 100,
    })(Payments);
    const bull = BullModule.forRoot({ connection: { host: '127.0.0.1', port: brokerPort } });
    Module({
      imports: [resilience, bull, BullModule.registerQueue({ name: 'payments' })],
      providers: [Payments],
    })(App);
    (await NestFactory.createApplicationContext(App, settings)).enableShutdownHooks();
  },
};

await starters[broker]();
process.send(brokerPort);
