import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import { applyDecorators, BadRequestException, Injectable } from '@nestjs/common';
import { Cron, Interval, ScheduleModule } from '@nestjs/schedule';
import { DelayedError, type Job, Queue } from 'bullmq';
import {
  AutoAck,
  Bulkhead,
  CircuitBreaker,
  currentCall,
  Idempotent,
  Timeout,
} from 'nestjs-ballast';
import { connectionLost } from '../idempotency/ledger-store.js';
import { boot } from '../support/app.js';
import { deferred, delay, until } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { quickly, range, refused } from './consumer.js';

describeRedis('on BullMQ', () => {
  let redis: RedisServer;
  let serial = 0;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());

  async function start(
    decorators: any[],
    handle: (job: Job, below) => unknown,
    providerDecorators: any[] = [],
  ) {
    const name = `queue-${++serial}`;
    const connection = { host: '127.0.0.1', port: redis.port };
    const runs: Job[] = [];
    @Injectable()
    class Provider {
      @applyDecorators(...providerDecorators)
      async call(work: () => unknown) {
        return work();
      }
    }
    @Processor(name, { concurrency: 5 })
    class Worker extends WorkerHost {
      constructor(private readonly provider: Provider) {
        super();
      }

      @applyDecorators(...decorators)
      async process(job: Job) {
        runs.push(job);
        return handle(job, (work) => this.provider.call(work));
      }
    }
    const imports = [BullModule.forRoot({ connection }), BullModule.registerQueue({ name })];
    const booted = await boot({ imports, providers: [Worker, Provider] });
    await booted.app.get<Queue>(getQueueToken(name)).waitUntilReady();
    const queue = new Queue(name, { connection });
    afterTest(() => queue.close());
    const settled = async (job: Job) => {
      await until(async () => ['completed', 'failed'].includes(await job.getState()));
      return (await queue.getJob(job.id!))!;
    };
    const add = async (data: object, options = {}) =>
      settled(await queue.add('job', data, options));
    const addMany = (count: number) =>
      queue.addBulk(range(count).map((n) => ({ name: 'job', data: { n } })));
    const count = (type: string) => booted.events.filter((event) => event.type === type).length;
    return { ...booted, queue, runs, add, addMany, settled, count };
  }

  it.each(['its own', "a provider's"])(
    'jobs wait for %s open breaker, and use no attempt',
    async (whose) => {
      const breaker = [CircuitBreaker({ name: 'mail' })];
      const [own, below] = whose === 'its own' ? [breaker, []] : [[], breaker];
      const { resilience, addMany, settled, count, queue } = await start(
        own,
        (_job, call) => call(() => 'sent'),
        below,
      );
      resilience.circuitBreaker('mail').trip();
      const jobs = await addMany(20);
      await until(() => count('message-deferred') === 5);
      expect([await queue.getWaitingCount(), count('circuit-rejected')]).toEqual([15, 5]);
      resilience.circuitBreaker('mail').reset();
      for (const job of jobs)
        expect(await settled(job)).toMatchObject({ returnvalue: 'sent', attemptsMade: 1 });
    },
  );

  it.each([
    ['uses no attempt under @AutoAck', [AutoAck({ attempts: 1 })], 'done', 4],
    ['is not run again without it', [], 'refused', 2],
  ])('a probe that fails %s', async (_, extra, result, count) => {
    const errors = [refused(), refused(), refused()];
    const breaker = CircuitBreaker({ minimumCalls: 1, openDuration: 30, halfOpenMaxCalls: 1 });
    const { add, runs } = await start([...extra, breaker], () =>
      errors.length > 0 ? Promise.reject(errors.shift()) : 'done',
    );
    await add({});
    const { failedReason, returnvalue } = await add({});
    expect([returnvalue ?? failedReason, runs.length]).toEqual([result, count]);
  });

  it('a job that needs more slots than there are takes them in turn, and runs once', async () => {
    const { add, runs } = await start(
      [],
      (_job, below) => Promise.all(range(3).map((n) => below(() => delay(5).then(() => n)))),
      [Bulkhead({ maxConcurrent: 2, maxQueue: 0 })],
    );
    expect([(await add({})).returnvalue, runs.length]).toEqual([[0, 1, 2], 1]);
  });

  it('a job that is run again for a refusal gets its data as they are stored', async () => {
    const seen: number[] = [];
    const { add, resilience, count } = await start(
      [AutoAck(), Timeout(100)],
      (job, below) => (seen.push(job.data.amount++), below(() => 'done')),
      [CircuitBreaker({ name: 'bank' })],
    );
    resilience.circuitBreaker('bank').trip();
    const job = add({ amount: 5 });
    await until(() => count('message-deferred') === 1);
    await delay(100);
    resilience.circuitBreaker('bank').reset();
    expect(await job).toMatchObject({ returnvalue: 'done', attemptsMade: 1 });
    expect([new Set(seen), count('message-retried')]).toEqual([new Set([5]), seen.length - 1]);
  });

  it('a job that delays itself uses no attempt, and one with a single attempt is never repeated', async () => {
    const handle = async (job: Job) => {
      if (job.attemptsStarted > job.data.delays) throw refused();
      await job.moveToDelayed(Date.now(), job.token);
      throw new DelayedError();
    };
    const { add } = await start([AutoAck(quickly)], handle);
    expect(await add({ delays: 4 })).toMatchObject({ attemptsStarted: 7, attemptsMade: 3 });
    expect(await add({ delays: 0 }, { attempts: 1 })).toMatchObject({ attemptsStarted: 1 });
  });

  it('@AutoAck retries what is transient, and fails the rest at once', async () => {
    const handle = ({ data, attemptsStarted }: Job) => {
      if (data.invalid) throw new BadRequestException('no such user');
      return attemptsStarted <= data.failures ? Promise.reject(refused()) : 'done';
    };
    const { add } = await start([AutoAck(quickly)], handle);
    expect(await add({ failures: 2 })).toMatchObject({ returnvalue: 'done', attemptsStarted: 3 });
    expect(await add({ failures: 9 })).toMatchObject({
      failedReason: 'refused',
      attemptsStarted: 3,
    });
    expect(await add({ failures: 4 }, { attempts: 5 })).toMatchObject({
      returnvalue: 'done',
      attemptsMade: 5,
    });
    expect(await add({ invalid: true }, { attempts: 5 })).toMatchObject({
      failedReason: 'no such user',
      attemptsMade: 1,
    });
  });

  it('a shutdown leaves the backlog waiting, and fails no job', async () => {
    const gate = deferred();
    const { app, addMany, runs, queue, count } = await start(
      [Bulkhead({ maxConcurrent: 2, maxQueue: 1 })],
      () => gate.promise,
    );
    await addMany(1000);
    await until(() => count('message-deferred') === 2);
    const closing = app.close();
    setTimeout(gate.resolve, 100);
    await closing;
    expect(await queue.getJobCounts('waiting', 'completed', 'failed', 'active')).toMatchObject({
      waiting: 998,
      completed: 2,
      failed: 0,
      active: 0,
    });
    expect(runs).toHaveLength(2);
  });

  describe('under @Idempotent', () => {
    const keys = { 'its id': (job: Job) => job.id, 'its data': (job: Job) => job.data.order };

    it.each(Object.entries(keys))(
      'a job with %s as its key may change its data before a retry',
      async (_, key) => {
        const handle = async (job: Job) => {
          await job.updateData({ ...job.data, step: job.attemptsStarted });
          return job.attemptsStarted < 3 ? Promise.reject(connectionLost()) : 'done';
        };
        const { add, settled, runs } = await start([Idempotent({ key })], handle);
        const job = await add({ order: 'a' }, { attempts: 3 });
        await job.retry('completed');
        expect([(await settled(job)).returnvalue, runs.length]).toEqual(['done', 3]);
      },
    );

    it("another job's retry does not get that job's result", async () => {
      const { add, settled } = await start([Idempotent({ key: keys['its data'] })], () => 'done');
      await add({ order: 'a', amount: 1 });
      const other = await add({ order: 'a', amount: 2 });
      await other.retry('failed');
      expect((await settled(other)).failedReason).toMatch('KEY_REUSED');
    });

    it('a job that reuses a counted id runs, under another downstream key', async () => {
      const { add, queue } = await start([Idempotent({ key: (job) => `job-${job.id}` })], () =>
        currentCall().idempotencyKey('pay'),
      );
      const results = new Set();
      for (const data of [{}, {}, { other: true }]) {
        const { id, returnvalue } = await add(data);
        expect([id, returnvalue.length]).toEqual(['1', 32]);
        results.add(returnvalue);
        await queue.obliterate();
      }
      expect(results.size).toBe(3);
    });

    it("an id of the user's own, and a key that only looks like the id, still stop duplicates", async () => {
      const { add, runs } = await start(
        [Idempotent({ key: (job) => job.data.order ?? job.id })],
        () => 0,
      );
      await add({ order: 1 });
      await add({ order: 1 });
      await (await add({}, { jobId: 'invoice-7' })).remove();
      await add({}, { jobId: 'invoice-7' });
      expect(runs).toHaveLength(2);
    });
  });
});

it('a shutdown stops scheduled jobs before it waits', async () => {
  const gate = deferred();
  const state = { ticks: 0 };
  @Injectable()
  class Jobs {
    @Cron('* * * * * *')
    @Timeout('10s')
    async tick() {
      state.ticks++;
      await gate.promise;
    }
  }
  @Injectable()
  class Intervals {
    @Interval(5)
    async tick() {
      state.ticks++;
    }
  }
  const { app } = await boot({ imports: [ScheduleModule.forRoot()], providers: [Jobs, Intervals] });
  void app.get(Jobs).tick();
  await until(() => state.ticks > 3);
  const closing = app.close();
  await delay(20);
  const { ticks } = state;
  await delay(100);
  gate.resolve();
  await closing;
  expect(state.ticks).toBe(ticks);
});
