import { AsyncLocalStorage } from 'node:async_hooks';
import { EventEmitter, on } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  Bulkhead,
  CircuitBreaker,
  Coalesce,
  currentCall,
  Fallback,
  Hedge,
  Idempotent,
  OutboundRateLimit,
  Resilience,
  Retry,
  Timeout,
} from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { advance, delay, failure, never, track, until } from '../support/async.js';
import { all, broken, itemsOf, model } from './model.js';

const oneSlot = () => Bulkhead({ maxConcurrent: 1, maxQueue: 0 });
const retry = () => Retry({ attempts: 3, backoff: { delay: 0 } });
const DECORATORS = {
  Timeout: () => Timeout({ attempt: '1s', total: '2s', idle: '1s' }),
  Retry: retry,
  Hedge: () => Hedge({ delay: '1s' }),
  CircuitBreaker,
  Bulkhead: oneSlot,
  OutboundRateLimit: () => OutboundRateLimit({ limit: 9, interval: '1s' }),
  Fallback: () => Fallback('second'),
};

describe.each([...Object.entries(DECORATORS), ['all', undefined]])(
  'under %s, a generator',
  (_, one: any) => {
    const decorators = () => (one ? [one()] : Object.values(DECORATORS).map((make) => make()));

    it('talks with its reader as a bare one does', async () => {
      async function* talk(): AsyncGenerator<unknown> {
        const reply = yield 'first';
        try {
          yield reply;
        } catch (error) {
          yield `caught ${error as string}`;
        }
        return 'last';
      }
      const converse = async (it: AsyncGenerator) => [
        await it.next(),
        await it.next('reply'),
        await it.throw('this'),
        ...(await Promise.all([it.next(), it.next()])),
        await it.return(7),
      ];
      const { answer } = await model(decorators());
      expect(await converse(answer(talk))).toEqual(await converse(talk()));
    });

    it('makes an item only when it is asked for, and runs its finally when it is left', async () => {
      const { answer, seen } = await model(decorators());
      const made = jest.fn();
      const items = answer(() => itemsOf(made, made, made));
      await advance(10_000);
      expect(seen.runs).toBe(0);
      await items.next();
      await advance(10_000);
      expect([made.mock.calls.length, seen.ends]).toEqual([1, 0]);
      await items.return(undefined);
      expect(seen).toEqual({ runs: 1, ends: 1 });
      expect(await all(answer(() => itemsOf()))).toEqual([]);
    });

    it('is neither repeated nor replaced after its first item', async () => {
      const { answer, seen } = await model(decorators());
      const error = broken();
      const items = answer(() => itemsOf('a', error));
      await items.next();
      expect([await failure(items.next()), seen.runs]).toEqual([error, 1]);
    });
  },
);

describe('before its first item, a generator', () => {
  it('is retried, and then replaced by another', async () => {
    const { answer, seen } = await model([Fallback('second'), retry()]);
    const retried = track(all(answer((run) => itemsOf(run < 3 ? broken() : 'a', 'b'))));
    await advance(100);
    const replaced = track(all(answer(() => itemsOf(broken()))));
    await advance(100);
    expect([retried.value, replaced.value, seen]).toEqual([
      [...'ab'],
      [...'xy'],
      { runs: 6, ends: 6 },
    ]);
  });

  it('is hedged, and the loser is closed', async () => {
    const { answer, seen } = await model([Hedge({ delay: 100 })]);
    const items = track(
      all(answer((run) => itemsOf(() => delay(run === 1 ? 500 : 10).then(() => run), run))),
    );
    await advance(1000);
    expect([items.value, seen]).toEqual([[2, 2], { runs: 2, ends: 2 }]);
  });

  it('may be replaced by a single value', async () => {
    const { answer } = await model([Fallback({ value: 'Sorry' })]);
    expect(await all(answer(() => itemsOf(broken())))).toEqual(['Sorry']);
  });
});

describe('a stream', () => {
  it('holds its slot from its first read until it ends', async () => {
    const { answer } = await model([oneSlot()]);
    const [unread, read] = [answer(() => itemsOf(1)), answer(() => itemsOf(1, 2))];
    await read.next();
    expect((await failure(all(answer(() => itemsOf())))).code).toBe('BULKHEAD_FULL');
    await all(read);
    expect(await all(unread)).toEqual([1]);
  });

  it('that its reader keeps and forgets gives up its slot, and can still be read', async () => {
    const { answer } = await model([oneSlot()]);
    const forgotten = answer(() => itemsOf(1, 2));
    await forgotten.next();
    await advance(600_000);
    expect([await all(answer(() => itemsOf(3))), await all(forgotten)]).toEqual([[3], [2]]);
  });

  it('that is dropped is closed when it is collected', async () => {
    const { answer, seen } = await model([oneSlot()]);
    jest.useRealTimers();
    await answer(() => itemsOf(1, 2)).next();
    await until(() => (globalThis.gc!(), seen.ends === 1));
    expect(await all(answer(() => itemsOf(3)))).toEqual([3]);
  });

  it('that is left while it waits for an item has its signal aborted', async () => {
    const { answer } = await model([Timeout('1h')]);
    let signal!: AbortSignal;
    const items = answer(() => itemsOf(1, () => (({ signal } = currentCall()), never())));
    await items.next();
    const pending = track(items.next());
    await advance();
    await items.return(undefined);
    expect([signal.aborted, pending.value]).toEqual([true, { done: true, value: undefined }]);
  });

  it('has its own call and context after every yield, and its reader has neither', async () => {
    const request = new AsyncLocalStorage<string>();
    const { answer } = await model([retry()]);
    const look = () => [currentCall().attempt, request.getStore()];
    const items = answer((run) => (run === 1 ? itemsOf(broken()) : itemsOf(look, look)));
    const first = track(request.run('first', () => items.next()));
    await advance(100);
    const second = await request.run('second', async () => [(await items.next()).value, look()]);
    expect([first.value?.value, ...second]).toEqual([
      [2, 'first'],
      [2, 'first'],
      [1, 'second'],
    ]);
  });

  it('is replayed whole under @Idempotent', async () => {
    const { answer, seen } = await model([Idempotent({ key: () => 'one', fingerprint: false })]);
    const produce = () => itemsOf('a', 'b');
    expect([await all(answer(produce)), await all(answer(produce)), seen.runs]).toEqual([
      [...'ab'],
      [...'ab'],
      1,
    ]);
  });

  it('cannot be coalesced', async () => {
    await expect(model([Coalesce({ key: () => 1 })])).rejects.toThrow(/Coalesce/);
  });

  it('passes a million items in flat memory', async () => {
    const { answer } = await model(Object.values(DECORATORS).map((make) => make()));
    jest.useRealTimers();
    const heap = () => (globalThis.gc!(), process.memoryUsage().heapUsed);
    const sizes: number[] = [];
    const items = answer(async function* () {
      for (let n = 1; n <= 1e6; n++) yield n;
    });
    for await (const n of items) if (n === 1e4 || n === 1e6) sizes.push(heap());
    expect(sizes[1]! - sizes[0]!).toBeLessThan(2e6);
  }, 120_000);
});

describe('a method that returns an AsyncIterable', () => {
  @Injectable()
  class Pages {
    runs = 0;

    @retry()
    @oneSlot()
    list(): AsyncIterable<unknown> {
      return ++this.runs % 2 ? itemsOf(broken()) : itemsOf('a', 'b');
    }
  }

  it('is a stream from its first call on', async () => {
    const { service } = await bootService(Pages);
    expect([await all(service.list()), await all(service.list()), service.runs]).toEqual([
      [...'ab'],
      [...'ab'],
      4,
    ]);
    service.list();
    expect(service.runs).toBe(5);
  });

  @Injectable()
  class Anything {
    @retry()
    give(make: () => any): any {
      return make();
    }
  }

  it.each([[[0, 1, 0, 1]], [[1, 0, 1, 0]]])(
    'may return a promise on other calls: %j',
    async (order) => {
      const { service } = await bootService(Anything);
      for (const streams of order) {
        if (streams) expect(await all(service.give(() => itemsOf('a')))).toEqual(['a']);
        else expect(await service.give(async () => 'done')).toBe('done');
      }
    },
  );

  it('listens from the moment of each call', async () => {
    const { service } = await bootService(Anything);
    const emitter = new EventEmitter();
    for (const event of [1, 2]) {
      const events = service.give(() => on(emitter, 'x'));
      emitter.emit('x', event);
      expect((await events.next()).value).toEqual([event]);
      await events.return();
    }
  });

  it('leaves a cursor as it is, and lets an iterable be read twice', async () => {
    const { service } = await bootService(Anything);
    const twice = { [Symbol.asyncIterator]: () => itemsOf('a') };
    const cursor = { ...twice, toArray: () => ['a'] };
    expect(service.give(() => cursor)).toBe(cursor);
    const items = service.give(() => twice);
    expect([await all(items), await all(items)]).toEqual([['a'], ['a']]);
  });
});

it('lets long streams begin under a bare @Resilience(), though their first item comes later now', async () => {
  const { answer } = await model([Resilience()]);
  let longestWait = 0;
  const streams: Promise<unknown>[] = [];
  for (let index = 0; index < 600; index++) {
    const askedAt = Date.now();
    const produce = () => {
      longestWait = Math.max(longestWait, Date.now() - askedAt);
      return itemsOf(
        () => delay(index < 40 ? 600 : 900),
        () => delay(30_000),
      );
    };
    streams.push(all(answer(produce)));
    await advance(100);
  }
  await advance(40_000);
  expect(longestWait).toBeLessThan(3000);
  expect(await Promise.all(streams)).toHaveLength(600);
});

it('gives the items of an idempotent generator as they were when it yielded them', async () => {
  const { answer } = await model([Idempotent({ key: () => 'k', fingerprint: false })]);
  async function* counting() {
    for (const state = { n: 0 }; state.n < 3; state.n++) yield state;
  }
  expect(await all(answer(counting))).toEqual([{ n: 0 }, { n: 1 }, { n: 2 }]);
});
