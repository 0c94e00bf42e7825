import { EventEmitter } from 'node:events';
import { describe, expect, it, jest } from '@jest/globals';
import { Fallback } from 'nestjs-ballast';
import {
  concat,
  firstValueFrom,
  lastValueFrom,
  NEVER,
  Observable,
  of,
  take,
  throwError,
  toArray,
} from 'rxjs';
import { bootService } from '../support/app.js';
import { advance, deferred, failure } from '../support/async.js';
import { logged } from '../support/logs.js';
import { down } from '../support/protect.js';

const NONE = Object.freeze([]);

class Catalog {
  @Fallback({ stale: '1s', key: (_work, id) => id ?? 1, maxBytes: 100_000 })
  async read(work: () => unknown, _id?: number): Promise<any> {
    return work();
  }

  @Fallback({ stale: '1m', key: () => 1 })
  watch(source: Observable<unknown>): Observable<unknown> {
    return source;
  }

  @Fallback({ value: { items: [] } })
  async list(): Promise<{ items: string[] }> {
    return down();
  }

  @Fallback({ value: NONE })
  async none(): Promise<readonly string[]> {
    return down();
  }
}
const start = async () => (await bootService(Catalog)).service;

class Price {
  tags = new Map([['a', new Set([new Date(5)])]]);
  bytes = Buffer.from('ab');
  self = this;
  constructor(public cents: number) {}
  get euros() {
    return this.cents / 100;
  }
}

describe('a stale result', () => {
  it('is a copy with its classes, which no caller can change', async () => {
    const catalog = await start();
    for (const work of [() => new Price(900), down, down]) {
      const price = await catalog.read(work);
      expect(price).toStrictEqual(new Price(900));
      expect([price.euros, price.self === price]).toEqual([9, true]);
      price.cents /= 2;
      price.bytes[0] = 0;
      price.tags.get('a').clear();
    }
  });

  it('may be of any depth', async () => {
    class Deep {
      @Fallback({ stale: '1m', key: () => 1 })
      async read(work: () => unknown): Promise<any> {
        return work();
      }
    }
    const deep = new Deep();
    await deep.read(() => JSON.parse(`${'['.repeat(20_000)}${']'.repeat(20_000)}`));
    let depth = 0;
    for (let level = await deep.read(down); level; [level] = level) depth++;
    expect(depth).toBe(20_000);
  });

  it.each([
    ['too large', 'x'.repeat(60_000), /larger than maxBytes/],
    [
      'private',
      new (class Secret {
        #a = 1;
        get a() {
          return this.#a;
        }
      })(),
      /Secret that cannot be copied/,
    ],
  ])('is absent if it is %s, and so is the one before', async (_name, result, reason) => {
    const catalog = await start();
    await catalog.read(() => 'older');
    expect(await catalog.read(() => result)).toBe(result);
    expect([(await failure(catalog.read(down))).message, logged(reason).length]).toEqual([
      'down',
      1,
    ]);
  });

  it('gives way to newer ones past maxBytes', async () => {
    const catalog = await start();
    for (const id of [1, 2, 3]) await catalog.read(() => 'x'.repeat(20_000), id);
    const outcomes = await Promise.allSettled([1, 2, 3].map((id) => catalog.read(down, id)));
    expect(outcomes.map(({ status }) => status)).toEqual(['rejected', 'fulfilled', 'fulfilled']);
  });

  it('is let go when it expires', async () => {
    const catalog = await start();
    jest.useFakeTimers();
    // A function is the one thing that a copy shares with its original.
    const held = new WeakRef(await catalog.read(() => () => 1));
    const isHeld = async () => (await advance(), gc!(), held.deref() !== undefined);
    expect(await isHeld()).toBe(true);
    await advance(1250);
    expect(jest.getTimerCount()).toBe(0);
    expect(await isHeld()).toBe(false);
  });

  it.each([
    ['a refusal', () => Promise.reject({ response: { status: 403 } }), 'down'],
    ['a newer result', () => 'newer', 'newer'],
  ])('is not stored by a slow call, after %s', async (_name, later, expected) => {
    const catalog = await start();
    const slow = deferred<string>();
    const read = catalog.read(() => slow.promise);
    await catalog.read(later).catch(() => undefined);
    slow.resolve('forbidden');
    await read;
    expect(await catalog.read(down).catch(({ message }) => message)).toBe(expected);
  });
});

describe('a stale Observable', () => {
  const outage = throwError(() => new Error('down'));
  const all = (source: Observable<unknown>) =>
    lastValueFrom(source.pipe(toArray())).catch(({ message }) => message);

  it('has all of its values', async () => {
    const catalog = await start();
    await all(catalog.watch(of(1, 2, 3)));
    expect(await all(catalog.watch(outage))).toEqual([1, 2, 3]);
  });

  it.each([
    ['failed', concat(of(1), outage), 5],
    ['was left', of(1, 2, 3), 1],
    ['was left while it waited', concat(of(1), NEVER), 1],
  ])('has none if it %s', async (_name, source, wanted) => {
    const catalog = await start();
    await all(catalog.watch(source).pipe(take(wanted)));
    expect(await all(catalog.watch(outage))).toBe('down');
  });

  it('has its one value for firstValueFrom', async () => {
    const catalog = await start();
    await firstValueFrom(catalog.watch(of(1)));
    expect(await all(catalog.watch(outage))).toEqual([1]);
  });
});

it("a fallback's value is each caller's own, unless it is frozen", async () => {
  const catalog = await start();
  (await catalog.list()).items.push('mine');
  expect(await catalog.list()).toEqual({ items: [] });
  expect(await catalog.none()).toBe(NONE);
});

it('a result that points to a connection is kept, and shares only that', async () => {
  class Newsletter {
    readonly readers = ['ada'];
    readonly _options = { connection: new EventEmitter() };
    subscribe() {}
  }
  const { service } = await bootService(Catalog);
  const original = await service.read(() => new Newsletter());
  original.readers.pop();
  const stale = await service.read(down);
  expect(stale.readers).toEqual(['ada']);
  expect(stale._options.connection).toBe(original._options.connection);
});
