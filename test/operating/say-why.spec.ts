import { PassThrough } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import { ConsoleLogger, Injectable, Logger as NestLogger } from '@nestjs/common';
import { CircuitBreaker, Fallback, Idempotent, MemoryIdempotencyStore } from 'nestjs-ballast';
import { Logger, LoggerModule } from 'nestjs-pino';
import { boot, bootService } from '../support/app.js';
import { advance, failure, never } from '../support/async.js';
import { afterTest } from '../support/cleanup.js';
import { logged, recordingLogger } from '../support/logs.js';
import { protect, rejecting, up } from '../support/protect.js';

const refused = () => Object.assign(new Error('connect to db.internal'), { code: 'ECONNREFUSED' });

@Injectable()
class Supplier {
  @CircuitBreaker({ name: 'supplier', minimumCalls: 1 })
  async call() {
    throw refused();
  }

  @Idempotent({ key: () => 1 })
  async pay() {}

  @Fallback(rejecting(new Error('no cache either')), { label: 'cache' })
  @Fallback({ stale: '1m', key: () => 1 })
  async find() {
    throw refused();
  }
}

it("a breaker's event, line and error have the rate and the last failure", async () => {
  const { send, events } = await protect({ circuitBreaker: { minimumCalls: 4 } });
  const error = refused();
  await send(up);
  await send(rejecting(error), 3);
  const evidence = { failureRate: 75, lastFailure: 'ECONNREFUSED' };
  expect(events).toMatchObject([{ type: 'circuit-open', calls: 4, error, ...evidence }]);
  expect(
    logged(/opened \(failures\): 75% of 4 calls failed.*ECONNREFUSED.*db.internal/),
  ).toHaveLength(1);
  expect((await send(up)).error).toMatchObject({
    ...evidence,
    message: 'The service is temporarily unavailable',
  });
});

it('timeouts and exhausted retries are logged, once in 30 s', async () => {
  const { start } = await protect({ timeout: 10, retry: { attempts: 2, backoff: { delay: 0 } } });
  const calls = [start(never), start(never)];
  await advance(100);
  expect([
    logged(/Client.call timed out after 10 ms \(attempt\)/).length,
    logged(/Client.call failed all its 2/).length,
  ]).toEqual([1, 1]);
  expect(calls[0].error).toMatchObject({
    message: 'The operation timed out',
    detail: 'Client.call timed out after 10 ms',
  });
});

it("an error's message has nothing of the store", async () => {
  const store = Object.assign(new MemoryIdempotencyStore(), { claim: rejecting(refused()) });
  const { message, detail } = await failure(
    (await bootService(Supplier, { idempotency: { store } })).service.pay(),
  );
  expect([message, detail]).toEqual([
    'The request was not run; try again',
    expect.stringMatching('Supplier.pay.*db.internal'),
  ]);
});

describe('the end of a retry', () => {
  const backoff = { delay: 100, jitter: 'none' } as const;
  const bad = Object.assign(new Error('bad'), { status: 400 });
  const later = Object.assign(new Error('later'), {
    status: 503,
    headers: { 'retry-after': '999' },
  });

  it.each<[string, object, unknown[]]>([
    ['retry-succeeded', {}, [refused()]],
    ['retry-exhausted', {}, [refused(), refused(), refused()]],
    ['not-retriable', {}, [refused(), bad]],
    ['deadline', { timeout: { total: 50 } }, [refused()]],
    ['deadline', { timeout: { total: 150 } }, [refused(), never]],
    ['circuit-open', { circuitBreaker: { minimumCalls: 1 } }, [refused()]],
    ['wait-too-long', {}, [later]],
  ])('has one event: %s', async (ending, stages, failures) => {
    const { start, events } = await protect({ retry: { backoff }, ...stages });
    start(() => {
      const next = failures.shift();
      return next === never ? never() : next && Promise.reject(next);
    });
    await advance(5000);
    expect(
      events.filter(({ type }) => type.startsWith('retry-')).map((it: any) => it.reason ?? it.type),
    ).toEqual([ending]);
  });
});

it('a fallback that has nothing, or fails, has an event', async () => {
  const { service, events } = await bootService(Supplier);
  await failure(service.find());
  expect(events.map((it: any) => it.reason ?? it.type).sort()).toEqual([
    'fallback-failed',
    'nothing-stored',
  ]);
  expect(logged(/fallback of Supplier.find \(cache\) failed too/)).toHaveLength(1);
});

describe('a line', () => {
  it('has fields for nestjs-pino', async () => {
    const stream = new PassThrough();
    const { app } = await boot({
      imports: [LoggerModule.forRoot({ pinoHttp: stream })],
      providers: [Supplier],
    });
    app.useLogger(app.get(Logger));
    afterTest(() => NestLogger.overrideLogger(recordingLogger));
    await failure(app.get(Supplier).call());
    expect(JSON.parse(stream.read())).toMatchObject({
      level: 40,
      context: 'Resilience',
      msg: expect.stringMatching(/^Circuit breaker supplier opened/),
      event: 'circuit-open',
      policy: 'supplier',
      failureRate: 100,
      errorKind: 'ECONNREFUSED',
    });
  });

  it.each([
    [{ colors: false }, /\[Resilience\] Circuit breaker supplier opened .*"\n$/],
    [{ json: true }, /"message":"Circuit breaker supplier opened /],
  ])("is plain text for Nest's own logger with %j", async (options, form) => {
    const { app, service } = await bootService(Supplier);
    app.useLogger(new ConsoleLogger(options));
    const write = jest.spyOn(process.stdout, 'write').mockReturnValue(true);
    afterTest(() => NestLogger.overrideLogger(recordingLogger));
    await failure(service.call());
    const written = write.mock.calls.join('');
    write.mockRestore();
    expect(written).toMatch(form);
  });
});
