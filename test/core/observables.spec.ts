import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Sse } from '@nestjs/common';
import { Bulkhead, currentCall, Fallback, Retry, Timeout } from 'nestjs-ballast';
import {
  BehaviorSubject,
  concat,
  EMPTY,
  firstValueFrom,
  interval,
  lastValueFrom,
  map,
  NEVER,
  Observable,
  of,
  range,
  Subject,
  switchMap,
  take,
  throwError,
  toArray,
} from 'rxjs';
import { bootService, platforms, serve } from '../support/app.js';
import { advance, failure, never, track, until } from '../support/async.js';

type Source = () => Observable<any>;
const down = () => throwError(() => new Error('down'));
const all = (source: Observable<unknown>) => lastValueFrom(source.pipe(toArray()));

class Feed {
  @Bulkhead(1)
  limited(source: Source): Observable<any> {
    return source();
  }

  @Fallback((_error, _source, instead: () => unknown) => instead())
  @Retry({ attempts: 2, backoff: { delay: 0 } })
  @Timeout(100)
  layered(source: Source, _instead: () => unknown = down): Observable<any> {
    return source();
  }

  @Fallback({ stale: '1m', key: () => 'one' })
  cached(source: Source): Observable<any> {
    return source();
  }

  @Fallback({ value: 'hidden' })
  @Timeout(100)
  undeclared(source: Source): any {
    return source();
  }

  @Timeout(50)
  async outer(work: () => unknown) {
    return work();
  }
}

describe('a decorated Observable', () => {
  let feed: Feed;
  beforeEach(() => {
    jest.useFakeTimers();
    feed = new Feed();
  });

  it('is lazy, and runs for each subscription', async () => {
    const source = jest.fn(() => of(1, 2, 3));
    const values = feed.layered(source);
    expect(source).not.toHaveBeenCalled();
    expect([await all(values), await all(values)]).toEqual([
      [1, 2, 3],
      [1, 2, 3],
    ]);
    expect(source).toHaveBeenCalledTimes(2);
  });

  it('completes without a value if its source does', async () => {
    expect(await all(feed.layered(() => EMPTY))).toEqual([]);
  });

  it('frees its slot in the tick in which it is left', () => {
    const seen: unknown[] = [];
    const observer = { next: (value) => seen.push(value), error: (error) => seen.push(error) };
    for (let read = 0; read < 100; read++) {
      feed
        .limited(() => new BehaviorSubject(read))
        .pipe(take(1))
        .subscribe(observer);
    }
    expect(seen).toEqual(Array.from({ length: 100 }, (_, read) => read));
  });

  it('frees its slot for switchMap before its first value, and for concat after its last', async () => {
    const switched = of<Source[]>(
      () => NEVER,
      () => of('second'),
    ).pipe(switchMap((source) => feed.limited(source)));
    expect(
      await all(
        concat(
          switched,
          feed.limited(() => of('third')),
        ),
      ),
    ).toEqual(['second', 'third']);
  });

  it('holds its slot for as long as it flows, and frees it once', async () => {
    const source = new BehaviorSubject(0);
    const subscription = feed.limited(() => source).subscribe();
    await advance(120_000);
    expect((await failure(all(feed.limited(() => of(1))))).code).toBe('BULKHEAD_FULL');
    source.complete();
    subscription.unsubscribe();
    feed.limited(() => NEVER).subscribe();
    await advance();
    expect((await failure(all(feed.limited(() => of(1))))).code).toBe('BULKHEAD_FULL');
  });

  it('stops an endless synchronous source', async () => {
    expect(await all(feed.layered(() => range(0, Infinity)).pipe(take(2)))).toEqual([0, 1]);
  });

  it('is unsubscribed when its first value is late', async () => {
    const source = new Subject();
    const call = track(
      all(
        feed.layered(
          () => source,
          () => of('a', 'b'),
        ),
      ),
    );
    await advance(199);
    expect(source.observed).toBe(true);
    await advance(1);
    expect([source.observed, call.value]).toEqual([false, ['a', 'b']]);
  });

  it('is not timed after its first value', async () => {
    const call = track(all(feed.layered(() => concat(of(-1), interval(5000).pipe(take(2))))));
    jest.advanceTimersByTime(10_000);
    await advance();
    expect(call.value).toEqual([-1, 0, 1]);
  });

  it('is neither retried nor replaced after its first value', async () => {
    const source = jest.fn(() => concat(of(1), down()));
    expect((await failure(all(feed.layered(source, () => 'instead')))).message).toBe('down');
    expect(source).toHaveBeenCalledTimes(1);
  });

  it.each([
    ['a value', () => 'instead'],
    ['a promise', async () => 'instead'],
    ['a promise of an Observable', async () => of('instead')],
  ])('takes %s from its fallback', async (_, instead) => {
    expect(await all(feed.layered(down, instead))).toEqual(['instead']);
  });

  it('serves all of its values as the stale ones', async () => {
    await all(feed.cached(() => of(1, 2)));
    await advance();
    expect(await all(feed.cached(down))).toEqual([1, 2]);
  });

  it('aborts its signal if it is left before a value, and not after one', async () => {
    const signals: AbortSignal[] = [];
    const noting = (source: Observable<unknown>) => () => (
      signals.push(currentCall().signal),
      source
    );
    feed.layered(noting(NEVER)).subscribe().unsubscribe();
    await firstValueFrom(feed.layered(noting(new BehaviorSubject(1))));
    await advance();
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
    expect(jest.getTimerCount()).toBe(0);
  });

  it('ends with an enclosing call, even while it flows', async () => {
    const source = new BehaviorSubject(1);
    let inner;
    track(feed.outer(() => ((inner = track(all(feed.layered(() => source)))), never())));
    await advance(50);
    expect([source.observed, inner.error.code]).toEqual([false, 'TIMEOUT']);
  });

  it('runs its subscriber outside the call', async () => {
    const remaining = feed.layered(() => of(1)).pipe(map(() => currentCall().remainingMs));
    expect(await firstValueFrom(remaining)).toBe(Infinity);
  });

  it('must be declared, on a provider, and no fallback hides that', async () => {
    const error = await failure(feed.undeclared(() => of(1)));
    expect(error.message).toMatch(/Feed\.undeclared.*: Observable<T>/);
  });
});

describe('a declared return type', () => {
  it('may not be synchronous on a provider', async () => {
    class Prices {
      @Retry()
      total(): number {
        return 1;
      }
    }
    await expect(bootService(Prices)).rejects.toThrow(/Prices\.total.*Number.*async/);
  });

  it.each(platforms)('may be anything on a route, on %s', async (platform) => {
    const ticks = new BehaviorSubject({ data: 'tick' });
    @Controller()
    @Timeout('5s')
    @Bulkhead(1)
    class Routes {
      @Get('text')
      text(): string {
        return 'plain';
      }

      @Get('last')
      last() {
        return of('first', 'last');
      }

      @Sse('events')
      events() {
        return ticks;
      }
    }
    const { get, resilience } = await serve(platform, { controllers: [Routes] });
    expect(await (await get('/text')).text()).toBe('plain');
    expect(await (await get('/last')).text()).toBe('last');

    const reader = (await get('/events')).body!.pipeThrough(new TextDecoderStream()).getReader();
    let received = '';
    while (!received.includes('data: tick')) received += (await reader.read()).value;
    expect(resilience.bulkhead('Routes.events').active).toBe(1);
    await reader.cancel();
    await until(() => !ticks.observed);
    expect(resilience.bulkhead('Routes.events').active).toBe(0);
  });
});
