import { AsyncLocalStorage } from 'node:async_hooks';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import { Bulkhead, currentCall, Fallback, Retry, Timeout } from 'nestjs-ballast';
import { TimerList } from '../../lib/support/time/timer-list.js';
import { delay, failure, never, until } from '../support/async.js';

const runModule = async (source: string) =>
  (
    await promisify(execFile)(process.execPath, ['--input-type=module', '-e', source])
  ).stdout.trim();

describe('a timer list', () => {
  it('fires in order and never early, except what was stopped', async () => {
    const list = new TimerList(20);
    const fired: [number, boolean][] = [];
    for (let id = 0; id < 6; id++) {
      const startedAt = performance.now();
      const timer = list.start(startedAt, () =>
        fired.push([id, performance.now() >= startedAt + 20]),
      );
      if (id % 3 === 0) list.stop(timer);
      await delay(3);
    }
    await until(() => fired.length === 4);
    expect(fired).toEqual([1, 2, 4, 5].map((id) => [id, true]));
  });

  it('makes one real timer for any number of healthy calls', async () => {
    class Service {
      @Timeout('1h')
      async run() {}
    }
    const service = new Service();
    const spy = jest.spyOn(globalThis, 'setTimeout');
    for (let call = 0; call < 100; call++) await service.run();
    expect(spy).toHaveBeenCalledTimes(1);
  });

  it('keeps the process alive for a pending call, and not after it', async () => {
    const output = await runModule(`
      import { compose, TimeoutPolicy } from 'nestjs-ballast';
      (await import('@nestjs/common')).Logger.overrideLogger(false);
      const policy = compose(new TimeoutPolicy('1h'), new TimeoutPolicy(100));
      await policy.execute(() => 1);
      console.log(await policy.execute(() => new Promise(() => {})).catch((error) => error.code));
    `);
    expect(output).toBe('TIMEOUT');
  });
});

describe('async context', () => {
  const caller = new AsyncLocalStorage<number>();
  const ids = Array.from({ length: 20 }, (_, id) => id);

  it("is each caller's own in queued, retried and fallback work", async () => {
    class Service {
      @Fallback((_error, seen: unknown[]) => [...seen, caller.getStore()])
      @Retry({ attempts: 2, backoff: { delay: 1 } })
      @Bulkhead({ maxConcurrent: 1, maxQueue: 20, reclaimAfter: 1 })
      @Timeout(5)
      async run(seen: unknown[]): Promise<unknown[]> {
        seen.push(caller.getStore());
        return never();
      }
    }
    const service = new Service();
    const results = await Promise.all(ids.map((id) => caller.run(id, () => service.run([]))));
    expect(results).toEqual(ids.map((id) => [id, id, id]));
  });

  it("is never another caller's in an abort listener", async () => {
    const seen: unknown[] = [];
    class Service {
      @Timeout(5)
      async run() {
        currentCall().signal.addEventListener('abort', () => seen.push(caller.getStore()));
        return never();
      }
    }
    const service = new Service();
    await Promise.all([1, 2].map((id) => caller.run(id, () => failure(service.run()))));
    expect(seen).toEqual([undefined, undefined]);
  });
});

describe('a finished call', () => {
  it('is not kept in memory by a timer that it left running', async () => {
    let timer;
    class Service {
      @Retry()
      @Timeout('1h')
      async run(_argument: object) {
        timer = setInterval(Date.now, 60_000);
      }
    }
    const service = new Service();
    const reference = new WeakRef({});
    await service.run(reference.deref()!);
    try {
      await until(
        async () => (
          await delay(1),
          globalThis.gc!(),
          await delay(1),
          globalThis.gc!(),
          !reference.deref()
        ),
      );
      expect(reference.deref()).toBeUndefined();
    } finally {
      clearInterval(timer);
    }
  });
});

describe('the ESM and the CommonJS copy in one process', () => {
  it("share the call context, and know each other's errors", async () => {
    const output = await runModule(`
      import { createRequire } from 'node:module';
      import * as esm from 'nestjs-ballast';
      const cjs = createRequire(process.cwd() + '/')('nestjs-ballast');
      let runs = 0, remainingMs;
      const error = await esm
        .compose(new esm.RetryPolicy(), new esm.TimeoutPolicy('1m'))
        .execute(() => cjs.compose(new cjs.BulkheadPolicy()).execute(() => {
          runs++;
          remainingMs = cjs.currentCall().remainingMs;
          throw new cjs.CircuitOpenError('other', 1);
        }))
        .catch((error) => error);
      console.log(JSON.stringify([
        cjs.compose !== esm.compose, runs, remainingMs <= 60000,
        error instanceof esm.CircuitOpenError, error instanceof esm.BulkheadFullError,
      ]));
    `);
    expect(JSON.parse(output.split('\n').at(-1)!)).toEqual([true, 1, true, true, false]);
  });
});
