import { beforeEach, expect, it, jest } from '@jest/globals';
import { Bulkhead, currentCall, Timeout } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, deferred, never, track } from '../support/async.js';

/** More than the stack has frames for. */
const DEPTH = 20_000;

class Pages {
  deepest: AbortSignal | undefined;

  @Bulkhead({ name: 'pages', maxConcurrent: 1 })
  async readFrom(page: number, last: Promise<void>, awaitsNext = true): Promise<void> {
    await undefined;
    if (page === DEPTH) {
      this.deepest = currentCall().signal;
      return last;
    }
    const next = this.readFrom(page + 1, last, awaitsNext);
    if (awaitsNext) await next;
  }

  @Timeout(100)
  async readAll(): Promise<void> {
    return this.readFrom(1, never());
  }

  @Timeout(100)
  query(onRun: (signal: AbortSignal) => void): any {
    return { then: () => onRun(currentCall().signal) };
  }
}

beforeEach(() => {
  jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate'] });
});

it('cancels a recursion of any depth', async () => {
  const { service } = await bootService(Pages);
  const call = track(service.readAll());
  await advance(100);
  expect(call.error).toMatchObject({ code: 'TIMEOUT' });
  expect(service.deepest?.aborted).toBe(true);
});

it('gets back a slot that was lent on through any number of calls', async () => {
  const { service, resilience } = await bootService(Pages);
  const last = deferred();
  await service.readFrom(1, last.promise, false);
  await advance();
  expect([service.deepest?.aborted, resilience.bulkhead('pages').active]).toEqual([false, 1]);
  last.resolve();
  await advance();
  expect(resilience.bulkhead('pages').active).toBe(0);
});

it("runs a query builder's `then` inside the call", async () => {
  const { service } = await bootService(Pages);
  const signals: AbortSignal[] = [];
  track(service.query((signal) => signals.push(signal)));
  await advance(100);
  expect(signals.map(({ aborted }) => aborted)).toEqual([true]);
});

it('passes on a result that throws when it is asked for a member that it lacks', async () => {
  const strict = new Proxy(
    {},
    {
      get(_target, name) {
        if (name !== 'then') throw new ReferenceError(`There is no ${String(name)}`);
      },
    },
  );
  class Settings {
    @Timeout('1s')
    async read() {
      return strict;
    }
  }
  expect((await new Settings().read()) === strict).toBe(true);
});
