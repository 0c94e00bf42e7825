import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { BullModule, getQueueToken, OnWorkerEvent, Processor, WorkerHost } from '@nestjs/bullmq';
import { Scope } from '@nestjs/common';
import { DelayedError, type Job, type Queue } from 'bullmq';
import {
  currentCall,
  Idempotent,
  type ResilienceModuleOptions,
  ResilienceTimeoutError,
  Retry,
  Signal,
  Timeout,
} from 'nestjs-ballast';
import { RedisIdempotencyStore } from 'nestjs-ballast/redis';
import { boot } from '../support/app.js';
import { deferred, never, until } from '../support/async.js';
import { connectRedis } from '../support/redis-clients.js';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { Flaky, quickly, SecretService } from './dependency.js';

describeRedis('a BullMQ processor', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());

  async function start(name: string, processor: any, options?: ResilienceModuleOptions) {
    const connection = { host: '127.0.0.1', port: redis.port };
    const { app } = await boot(
      {
        imports: [BullModule.forRoot({ connection }), BullModule.registerQueue({ name })],
        providers: [processor, SecretService],
      },
      options,
    );
    const queue = app.get<Queue>(getQueueToken(name));
    const settled = async (job: Job) => {
      await until(async () => ['completed', 'failed'].includes(await job.getState()));
      return (await queue.getJob(job.id!))!;
    };
    return { app, queue, settled };
  }

  it('retries within one delivery', async () => {
    const flaky = new Flaky();
    @Processor('retry')
    class Worker extends WorkerHost {
      @Retry(quickly)
      async process(job: Job) {
        return flaky.run(job.name);
      }
    }
    const { queue, settled } = await start('retry', Worker);
    expect(await settled(await queue.add('mail', {}))).toMatchObject({
      returnvalue: 'mail 2',
      attemptsMade: 1,
    });
  });

  it("gives the calls below a job that job's tenant", async () => {
    class Mailer {
      @Retry(quickly)
      async send() {
        return currentCall().tenant;
      }
    }
    @Processor('tenants')
    class Worker extends WorkerHost {
      @Retry(quickly)
      process() {
        return new Mailer().send();
      }
    }
    const { queue, settled } = await start('tenants', Worker, { tenant: (job) => job.data.tenant });
    expect((await settled(await queue.add('mail', { tenant: 'acme' }))).returnvalue).toBe('acme');
  });

  it('takes effect once when a stalled job goes to another instance', async () => {
    const gate = deferred();
    const deliveries: unknown[] = [];
    let charges = 0;
    const key = (job: Job, token: string) => {
      deliveries.push(token);
      return job.id;
    };
    const instance = async (workerOptions: object) => {
      @Processor('stalled', workerOptions)
      class Worker extends WorkerHost {
        @Idempotent({ name: 'charge', key })
        async process(_job: Job, _token?: string) {
          const receipt = ++charges;
          await gate.promise;
          return receipt;
        }

        @OnWorkerEvent('error')
        lostLock() {
          // The first instance can no longer finish the job.
        }
      }
      const store = new RedisIdempotencyStore(await connectRedis('ioredis', redis));
      return start('stalled', Worker, { idempotency: { store } });
    };

    const first = await instance({
      lockDuration: 300,
      skipLockRenewal: true,
      skipStalledCheck: true,
    });
    const job = await first.queue.add('charge', { amount: 5 });
    await until(() => charges === 1);
    await instance({ stalledInterval: 50 });
    await until(() => deliveries.length === 2).finally(gate.resolve);

    expect(await first.settled(job)).toMatchObject({ returnvalue: 1 });
    expect(new Set(deliveries).size).toBe(2);
    expect(charges).toBe(1);
  });

  it('replays a job that is run again, and gives up at once on other data under its key', async () => {
    let charges = 0;
    @Processor('again')
    class Worker extends WorkerHost {
      @Idempotent({ key: (job: Job) => job.data.order })
      async process(_job: Job) {
        return ++charges;
      }
    }
    const { queue, settled } = await start('again', Worker);
    const job = await settled(await queue.add('charge', { order: 'a', amount: 5 }));
    await job.retry('completed');
    expect(await settled(job)).toMatchObject({ returnvalue: 1, attemptsStarted: 2 });

    const other = await settled(await queue.add('charge', { order: 'a' }, { attempts: 3 }));
    expect(other.failedReason).toMatch(/^IDEMPOTENCY_KEY_REUSED: /);
    expect([other.attemptsMade, charges]).toEqual([1, 1]);
  });

  it.each([Scope.DEFAULT, Scope.REQUEST])(
    'fails with the code of a provider’s error, after the job’s attempts (scope %s)',
    async (scope) => {
      const name = `provider-${scope}`;
      @Processor({ name, scope })
      class Worker extends WorkerHost {
        constructor(private readonly secret: SecretService) {
          super();
        }

        process() {
          return this.secret.hang();
        }
      }
      const { queue, settled } = await start(name, Worker);
      expect(await settled(await queue.add('job', {}, { attempts: 2 }))).toMatchObject({
        failedReason: 'TIMEOUT: The operation timed out',
        attemptsMade: 2,
      });
    },
  );

  it('gives @Signal() in place of the token, which a timeout or cancelJob aborts', async () => {
    const signals: AbortSignal[] = [];
    const errors: unknown[] = [];
    @Processor('timeout')
    class Timed extends WorkerHost {
      @Timeout(5)
      async process(_job: Job, @Signal() signal: any) {
        signals.push(signal);
        await never();
      }
    }
    @Processor('cancel')
    class Cancelled extends WorkerHost {
      @Timeout('1h')
      async process(_job: Job, _token?: string, @Signal() signal?: AbortSignal) {
        signals.push(signal!);
        await never();
      }
    }
    const timed = await start('timeout', Timed);
    timed.app.get(Timed).worker.on('failed', (_job, error) => errors.push(error));
    await timed.queue.add('job', {});
    await until(() => errors.length === 1);
    expect(errors[0]).toBeInstanceOf(ResilienceTimeoutError);

    const { app, queue, settled } = await start('cancel', Cancelled);
    const job = await queue.add('job', {});
    await until(() => signals.length === 2);
    app.get(Cancelled).worker.cancelJob(job.id!);
    await settled(job);
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  });

  it('lets a job put itself off, without a retry', async () => {
    let runs = 0;
    @Processor('delayed')
    class Worker extends WorkerHost {
      @Retry(quickly)
      async process(job: Job, token?: string) {
        runs++;
        await job.moveToDelayed(Date.now() + 3_600_000, token);
        throw new DelayedError();
      }
    }
    const { app, queue } = await start('delayed', Worker);
    const job = await queue.add('job', {});
    await until(() => job.isDelayed());
    await app.get(Worker).worker.close();
    expect(runs).toBe(1);
  });
});
