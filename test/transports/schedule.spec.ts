import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Cron, Interval, ScheduleModule, Timeout as After } from '@nestjs/schedule';
import { Bulkhead, currentCall, Retry, Signal, Timeout } from 'nestjs-ballast';
import { boot } from '../support/app.js';
import { never, until } from '../support/async.js';
import { logged } from '../support/logs.js';
import { quickly } from './dependency.js';

const start = async <T>(jobs: new () => T) =>
  (await boot({ imports: [ScheduleModule.forRoot()], providers: [jobs] })).app.get<T>(jobs);

it('finds and retries jobs with our decorators above and below', async () => {
  @Injectable()
  class Jobs {
    readonly attempts: Record<string, number[]> = {};

    @Retry(quickly)
    @Cron('* * * * * *')
    cronAbove() {
      this.failFirst('cronAbove');
    }

    @Cron('* * * * * *')
    @Retry(quickly)
    cronBelow() {
      this.failFirst('cronBelow');
    }

    @Retry(quickly)
    @Interval(500)
    intervalAbove() {
      this.failFirst('intervalAbove');
    }

    @After(1)
    @Retry(quickly)
    onceBelow() {
      this.failFirst('onceBelow');
    }

    private failFirst(name: string) {
      const { attempt } = currentCall();
      (this.attempts[name] ??= []).push(attempt);
      if (attempt === 1) throw new Error('first try');
    }
  }
  const { attempts } = await start(Jobs);
  await until(() => Object.values(attempts).filter((seen) => seen.includes(2)).length === 4);
  expect(logged(/^error: .*first try/)).toEqual([]);
  expect(logged(/Jobs\.onceBelow carries the @Timeout of @nestjs\/schedule/)).toHaveLength(1);
});

it('aborts a job that hangs, and the scheduler logs it', async () => {
  @Injectable()
  class Jobs {
    signal?: AbortSignal;

    @Cron('* * * * * *')
    @Timeout(5)
    async hang(@Signal() signal: AbortSignal) {
      this.signal ??= signal;
      await never();
    }
  }
  const jobs = await start(Jobs);
  await until(() => logged(/^error: The operation timed out/).length > 0);
  expect(logged(/^warn: Jobs\.hang timed out/)).toHaveLength(1);
  expect(jobs.signal?.aborted).toBe(true);
});

it('keeps runs from overlapping with a bulkhead of one', async () => {
  @Injectable()
  class Jobs {
    runs = 0;

    @Interval(5)
    @Bulkhead({ maxConcurrent: 1 })
    async slow() {
      this.runs++;
      await never();
    }
  }
  const jobs = await start(Jobs);
  await until(() => logged(/^error: /).length >= 3);
  expect(logged(/^warn: .*Jobs\.slow/)).not.toEqual([]);
  expect(jobs.runs).toBe(1);
});
