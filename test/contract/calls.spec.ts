import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import {
  BulkheadPolicy,
  compose,
  type Policy,
  Resilience,
  RetryPolicy,
  TimeoutPolicy,
} from 'nestjs-ballast';
import { createHooks, type Hooks, type Key, type Outcome } from 'nestjs-ballast/contract';
import { lastValueFrom, Observable, of, Subject, toArray } from 'rxjs';
import { bootService } from '../support/app.js';
import { advance, deferred, failure, track } from '../support/async.js';
import { logged } from '../support/logs.js';
import { down } from '../support/protect.js';

const policy = (intercept: Policy['intercept']): Policy => ({ cooperative: true, intercept });
const admitting = (hooks: Hooks<undefined>) =>
  policy((call) => call.admit(createHooks(hooks), undefined));

function listening() {
  const heard: unknown[] = [];
  const hooks: Hooks<undefined> = {
    onSuccess: (_call, _state, value) => heard.push(['success', value]),
    onFailure: (call) => void heard.push(['failure', call.abandoned]),
    onItem: (_call, _state, item) => heard.push(item),
    onComplete: () => heard.push('complete'),
    onEnd: () => heard.push('end'),
  };
  return { heard, listener: admitting(hooks) };
}

beforeEach(() => void jest.useFakeTimers());

describe('hooks', () => {
  it('hear of the end only when a method that was cut has stopped', async () => {
    const { heard, listener } = listening();
    const work = deferred();
    track(compose(listener, new TimeoutPolicy(10)).execute(() => work.promise));
    await advance(100);
    expect(heard).toEqual([['failure', true]]);
    work.resolve();
    await advance();
    expect(heard).toEqual([['failure', true], 'end']);
  });

  it("hear an Observable's values, and its end", async () => {
    const { heard, listener } = listening();
    const source = new Subject<number>();
    class Feed {
      @Resilience('feed')
      watch(): Observable<number> {
        return source;
      }
    }
    jest.useRealTimers();
    const { service } = await bootService(Feed, { presets: { feed: { policies: [listener] } } });
    jest.useFakeTimers();
    service.watch().subscribe();
    source.next(1);
    await advance();
    source.next(2);
    source.complete();
    expect(heard).toEqual([1, ['success', 1], 2, 'complete', 'end']);
  });

  it('may recover, and end after that', async () => {
    const heard: string[] = [];
    const recover = admitting({
      onFailure: async () => (heard.push('recovering'), 'spare'),
      onEnd: () => heard.push('end'),
    });
    expect([await compose(recover).execute(down), heard]).toEqual(['spare', ['recovering', 'end']]);
  });

  it.each(['onSuccess', 'onFailure', 'onEnd'])('that throw in %s leak no slot', async (hook) => {
    const broken = admitting({
      [hook]: () => {
        throw new Error('broken');
      },
    });
    const bulkhead = new BulkheadPolicy({ maxConcurrent: 1 });
    const work = hook === 'onFailure' ? down : () => 'ran';
    const outcome = await compose(bulkhead, broken)
      .execute(work)
      .catch(({ message }) => message);
    expect([outcome, logged(/threw in onEnd/).length]).toEqual(
      hook === 'onEnd' ? ['ran', 1] : ['broken', 0],
    );
    expect(await compose(bulkhead).execute(() => 'free')).toBe('free');
  });
});

it.each([true, false])(
  'a value goes inward, and to nested calls if inherited is %s',
  async (inherited) => {
    const key: Key<string> = { inherited };
    const seen: unknown[] = [];
    const look = policy((call, next) => (seen.push(call.get(key)), next(call)));
    const give = policy((call, next) => next(call.with(key, 'value')));
    await compose(look, give, look).execute(() => compose(look).execute(() => 1));
    expect(seen).toEqual([undefined, 'value', inherited ? 'value' : undefined]);
  },
);

it('a report goes outward, and to enclosing calls if it can be merged', async () => {
  const total: Outcome<number> = { merge: (a, b) => a + b };
  const latest: Outcome<number> = {};
  const seen: unknown[] = [];
  const look = admitting({
    onSuccess: (call) => seen.push([call.reported(total), call.reported(latest)]),
  });
  const tell = policy((call, next) => (call.report(total, 2), call.report(latest, 2), next(call)));
  await compose(look).execute(() => compose(look, tell, tell).execute(() => 1));
  expect(seen).toEqual([
    [4, 2],
    [4, undefined],
  ]);
});

it('a subclass of a policy class keeps its own intercept', async () => {
  class Counting extends RetryPolicy {
    failures = 0;
    override intercept(call, next) {
      return super.intercept(call, next).catch((error) => (this.failures++, Promise.reject(error)));
    }
  }
  const counting = new Counting({ backoff: { delay: 0 } });
  const work = jest.fn(down);
  await failure(compose(counting).execute(work));
  expect([work.mock.calls.length, counting.failures]).toEqual([3, 1]);
});

it('an async policy may admit a call after a wait', async () => {
  const onSuccess = jest.fn();
  const late: Policy = { intercept: async (call) => call.admit({ onSuccess }, undefined) };
  const result = { hooks: [], call: {} };
  expect(await compose(late, late).execute(() => result)).toBe(result);
  expect(onSuccess).toHaveBeenCalledTimes(2);
});

it("a hook that throws at an Observable's value loses nothing", async () => {
  const boom = () => {
    throw new Error('broken');
  };
  class Feed {
    @Resilience('feed')
    watch(): Observable<number> {
      return of(1, 2);
    }
  }
  jest.useRealTimers();
  const policies = [admitting({ onItem: boom, onComplete: boom })];
  const { service } = await bootService(Feed, { presets: { feed: { policies } } });
  expect(await lastValueFrom(service.watch().pipe(toArray()))).toEqual([1, 2]);
  expect(logged(/threw in on(Item|Complete)/)).toHaveLength(2);
});
