import { describe, expect, it, jest } from '@jest/globals';
import {
  BulkheadPolicy,
  CircuitOpenError,
  compose,
  currentCall,
  ResilienceError,
  ResilienceTimeoutError,
  Timeout,
  TimeoutPolicy,
} from 'nestjs-ballast';
import { Observable } from 'rxjs';
import { after, down, protect, up } from '../support/protect.js';
import { advance, failure, never } from '../support/async.js';

it("counts the method's attempts and their latency", async () => {
  const { start, resilience } = await protect({ retry: { attempts: 2, backoff: () => 1 } });
  await advance(5000);
  start(after(100, down));
  await advance(1000);
  const { attempts, latencyMs, calls } = resilience
    .snapshot()
    .methods.find(({ method }) => method === 'Client.call')!;
  expect([attempts, calls.failure]).toEqual([2, 1]);
  expect(latencyMs!.p50).toBeCloseTo(100, -1.3);
});

it("gives a user's policy the signal of its call", async () => {
  let signal!: AbortSignal;
  const peek = { intercept: (call, next) => (({ signal } = call), next(call)) };
  const error = await failure(compose(new TimeoutPolicy(5), peek).execute(never));
  expect(signal.reason).toBe(error);
});

it('aborts with an AbortError when its Observable is unsubscribed', () => {
  let signal!: AbortSignal;
  class Feed {
    @Timeout('1s')
    watch(): Observable<never> {
      ({ signal } = currentCall());
      return new Observable();
    }
  }
  new Feed().watch().subscribe().unsubscribe();
  expect(signal.reason).toMatchObject({ name: 'AbortError', message: 'Unsubscribed' });
});

it('leaves no timer behind when it is admitted before its queue timeout', async () => {
  const { start } = await protect({
    bulkhead: { maxConcurrent: 1, maxQueue: 1, queueTimeout: 99 },
  });
  const [, second] = [start(after(10, up)), start(up)];
  await advance(10);
  expect([second.value, jest.getTimerCount()]).toEqual(['ok', 0]);
});

describe('a rejection', () => {
  it('has no stack, and leaves other errors theirs', async () => {
    const { send, resilience } = await protect({ circuitBreaker: true });
    const limit = Error.stackTraceLimit;
    resilience.circuitBreaker('dep').trip();
    expect((await send(up)).error.stack).not.toContain('\n');
    expect(Error.stackTraceLimit).toBe(limit);
  });

  it("from the package's other build is an instance of its own class alone", () => {
    const other = { [Symbol.for('nestjs-ballast.error')]: true, name: 'CircuitOpenError' };
    const classes = [ResilienceError, CircuitOpenError, ResilienceTimeoutError];
    expect(classes.map((type) => other instanceof type)).toEqual([true, true, false]);
  });
});

describe('compose', () => {
  it.each([[{}], [null]])('refuses %j as its first policy', (stranger) => {
    expect(() => compose(stranger as never)).toThrow('argument 1 is not a policy');
  });

  it('refuses a controller in place of its signal', async () => {
    const signal = new AbortController() as never;
    await expect(compose().execute(up, { signal })).rejects.toThrow('{ signal: AbortSignal }');
  });

  it('refuses a distributed policy, which needs an application', () => {
    expect(() => new BulkheadPolicy({ distributed: true })).toThrow('distributedState');
  });

  it('rejects with what partitionBy throws', async () => {
    const partitionBy = () => {
      throw new Error('no tenant');
    };
    await expect(compose(new BulkheadPolicy({ partitionBy })).execute(up)).rejects.toThrow(
      'tenant',
    );
  });
});
